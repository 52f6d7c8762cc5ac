#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "monitor/sampling/process_exit.h"
#include "platform/linux/oom_log.h"

/// Decides which OOM kills hit the job, and which a neighbour. No I/O.
namespace lowtide {

/// One moment at which the kernel killed.
struct Incident {
  Seconds since = 0;  // the last time that it had not yet
  Seconds time = 0;
  std::int64_t counted = 0;
  bool counted_in_cgroup = false;  // the job's own, rather than on the whole machine
  bool pid_namespace = false;
  Bytes limit = 0;  // the lowest that the kernel holds the job to
  std::vector<host::LoggedKill> logged;
  std::vector<ProcessExit> departures;
};

std::vector<OomKill> kills_in(const Incident& incident);

/// Those of systemd-oomd and earlyoom.
std::vector<OomKill> kills_by_daemons(std::span<const host::LoggedKill> logged,
                                      std::span<const ProcessExit> departures);

/// What the log and our last reading say between them.
OomKill kill_of(const ProcessExit& departure, const host::LoggedKill& logged);

}  // namespace lowtide
