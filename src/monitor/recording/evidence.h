#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "base/pid.h"
#include "base/units.h"
#include "monitor/recording/census.h"
#include "monitor/recording/terms.h"

/// The records, and parts of records, that show why a job ended.
namespace lowtide {

/// Where the watcher can learn of OOM kills. Written at the start, and if the job changes cgroup.
struct Lookout {
  Seconds time = 0;
  Pid watcher = 0;
  bool kernel_log = false;     // it can be read
  bool pid_namespace = false;  // so the pids in that log are not the recording's
  std::optional<std::string> cgroup;
  bool whole_group = false;            // memory.oom.group is set
  std::optional<std::string> counter;  // the file that counts kills: the cgroup's, or /proc/vmstat
  std::optional<std::int64_t> kills;   // its count at this time
};

/// One of the job's processes, as it was last seen.
struct Victim {
  std::optional<Pid> pid;  // nothing if it came and went between two readings
  std::string name;
  Role role = Role::other;
  std::optional<std::int64_t> rank;
  std::optional<Bytes> bytes;  // anonymous and shared
};

enum class Killer : std::uint8_t { kernel, systemd_oomd, earlyoom };

/// One of the job's processes was killed for want of memory.
struct OomKill {
  Seconds time = 0;
  Killer killer = Killer::kernel;
  Victim victim;
  Place place;
  std::optional<LimitSource> source;  // whose memory ran out
  std::optional<std::string> cgroup;  // that has the limit, or that systemd-oomd chose
  std::optional<Bytes> limit;
  bool whole_group = false;
  bool inferred = false;               // from what else happened at that moment
  std::optional<std::string> counter;  // the file whose count of kills rose
  std::vector<std::string> log;        // the killer's own words
};

struct DescriptorUse {
  Pid pid = 0;
  std::int64_t open = 0;
  std::int64_t limit = 0;  // the soft RLIMIT_NOFILE
};

/// The exception that ended a Python process.
struct Failure {
  std::string type;
  std::string message;              // the middle of a long one is left out
  std::optional<std::string> line;  // "train.py:41", the innermost in the job's own code
  std::optional<std::string> function;
  std::vector<std::string> causes;           // "Type: message", for those that led to it
  std::vector<Holder> holders;               // of device memory, after a GPU OOM
  std::optional<DescriptorUse> descriptors;  // filled in by the watcher
};

/// How things stood when the job ended. Written only if it failed, or if there were kills nearby.
struct Inquest {
  Seconds time = 0;
  std::int64_t other_kills = 0;  // by the kernel, during the run, of processes not shown to be ours
  bool journal = false;          // journalctl answered
  std::optional<Bytes> dev_shm_size;
  std::optional<Bytes> dev_shm_first;        // in use when the job began
  std::optional<Bytes> dev_shm_last;         // the most in its last seconds
  Seconds dev_shm_time = 0;                  // when that was last read
  std::optional<DescriptorUse> descriptors;  // of the process that was nearest its limit then
  std::optional<Victim> bus_error;           // a process that SIGBUS ended then
};

}  // namespace lowtide
