#pragma once

#include <deque>
#include <optional>
#include <string>
#include <vector>

#include "monitor/recording/records.h"
#include "monitor/summary/stalls.h"

namespace lowtide {

/// What the machine can still tell of a run whose recording just stops. It is never recorded.
struct Aftermath {
  enum class Boot : std::uint8_t { unknown, same, later, elsewhere };

  Boot boot = Boot::unknown;
  bool has_log = false;  // the kernel's log or the journal could be read
  bool job_lives = false;
  bool watcher_was_killed = false;
  std::vector<OomKill> kills;
  std::vector<std::string> other_lines;      // of kills near the end that are not shown to be ours
  std::optional<std::int64_t> cgroup_kills;  // since the recording last told of one
};

/// What a recording shows of how an attempt ended, in bounded memory.
class Clues {
 public:
  void add(const Sample& sample);
  void add(const OomKill& kill);
  void add(const ProbeMessage& message);

  /// The samples of the last ten seconds in which the job had memory, and at least a few.
  [[nodiscard]] std::vector<Sample> last_seconds() const;

  std::optional<Lookout> lookout;
  std::optional<Inquest> inquest;
  std::optional<Aftermath> aftermath;
  std::deque<OomKill> kills;  // the latest
  std::int64_t kill_count = 0;
  std::deque<ProbeMessage> failures;  // the latest messages with a `failure` or a `gpu_oom`
  std::deque<Sample> last_samples;
  Stalls stalls;
};

}  // namespace lowtide
