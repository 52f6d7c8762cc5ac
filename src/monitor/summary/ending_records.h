#pragma once

#include <deque>
#include <optional>
#include <string>
#include <vector>

#include "monitor/recording/records.h"
#include "monitor/summary/stalls.h"

namespace lowtide {

/// What the machine still shows of a run whose recording stops without an ending. It is gathered
/// when the recording is read, and never stored.
struct PostMortem {
  enum class Boot : std::uint8_t { unknown, same, rebooted, other_machine };

  Boot boot = Boot::unknown;
  bool could_read_logs = false;  // the kernel's log or the journal
  bool job_is_alive = false;
  bool watcher_was_killed = false;
  std::vector<OomKill> kills;
  std::vector<std::string>
      unattributed_lines;                    // of kills near the end that are not tied to the job
  std::optional<std::int64_t> cgroup_kills;  // counted since the last kill in the recording
};

/// Whether the message has an exception that ended a notebook's cell, and not its process.
bool is_cell_failure(const ProbeMessage& message);

/// The records that show how an attempt ended, in bounded memory.
class EndingRecords {
 public:
  void add(const Sample& sample);
  void add(const OomKill& kill);
  void add(const ProbeMessage& message);

  /// The samples of the job's last ten seconds, or its last four samples if that is more.
  [[nodiscard]] std::vector<Sample> last_seconds() const;

  /// The first kill of the last burst of kills, or null.
  [[nodiscard]] const OomKill* last_kill() const;

  std::optional<OomSources> oom_sources;
  std::optional<ExitConditions> exit_conditions;
  std::optional<PostMortem> post_mortem;
  std::deque<OomKill> kills;  // the latest
  std::int64_t kill_count = 0;
  std::deque<ProbeMessage> failures;       // the latest messages with a `failure` or a `gpu_oom`
  std::deque<ProbeMessage> cell_failures;  // the latest
  std::deque<Sample> last_samples;
  StallTracker stalls;
};

}  // namespace lowtide
