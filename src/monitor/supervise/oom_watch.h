#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "monitor/runs/attribution.h"
#include "monitor/sampling/journal.h"
#include "monitor/sampling/sampler.h"
#include "platform/linux/kernel_log.h"
#include "platform/linux/oom_counter.h"

namespace lowtide {

/// Follows the kernel's log and counters, and records the OOM kills that hit the job.
class OomWatch {
 public:
  OomWatch(fs::path root, Pid job, Sampler& sampler, Journal& journal);

  /// Takes in the sampler's departures, and then whatever the kernel has to say of them.
  void look();

  /// Settles what is still open, knowing how the first process ended.
  void conclude(const Ending& ending);

  /// Whether a kill is waiting for its victim to be found.
  [[nodiscard]] bool is_busy() const { return open_.has_value(); }

  /// The latest, oldest first.
  [[nodiscard]] std::span<const ProcessExit> departures() const { return departures_; }
  [[nodiscard]] std::int64_t other_kills() const { return other_kills_; }

 private:
  struct DiagnosisContext {
    Incident incident;
    std::string counter;
    std::optional<host::OomCounter::Culprit> culprit;
    bool machine_was_full = false;
  };

  void take_departures();
  void follow_cgroup();
  void post_lookout();
  void open_case(Seconds now);
  void close_case();
  bool record_kills(const DiagnosisContext& found);
  void find_limit(const DiagnosisContext& found, OomKill& kill) const;

  fs::path root_;
  Pid job_;
  Sampler& sampler_;
  Journal& journal_;
  host::KernelLog kernel_log_;
  host::OomLog log_;
  Lookout lookout_;  // first: if the job moves between the two, the next look must see a change
  host::OomCounter counter_;

  std::vector<ProcessExit> departures_;
  Seconds last_look_ = 0;
  bool machine_was_full_ = false;
  std::optional<DiagnosisContext> open_;
  std::optional<DiagnosisContext> unsolved_;  // the latest: the job's exit status may yet claim it
  std::int64_t other_kills_ = 0;
  bool is_concluding_ = false;
};

}  // namespace lowtide
