#pragma once

#include <optional>
#include <vector>

#include "base/budget.h"
#include "monitor/policy/near_oom.h"
#include "monitor/sampling/held_samples.h"
#include "monitor/sampling/journal.h"
#include "monitor/sampling/limits_and_gpus.h"
#include "monitor/sampling/process_exit.h"
#include "monitor/sampling/process_recorder.h"
#include "monitor/sampling/progress.h"
#include "monitor/sampling/shared_memory.h"
#include "monitor/sampling/survey.h"
#include "monitor/sampling/survey_planner.h"
#include "monitor/sampling/tree.h"

namespace lowtide {

/// Measures the job at three speeds, each within its own share of a core: a tick reads one counter
/// per process, a sweep reads the rest and the surroundings, and a survey reads page tables.
class Sampler {
 public:
  Sampler(const fs::path& root, Tree tree, Pid job, std::optional<Bytes> budget, Journal& journal);

  /// Does whatever is due, and returns the time until more is.
  Seconds advance();

  /// Takes in a probe's message, and samples the moment that it marks. False if the sender is not
  /// part of the job.
  bool hear(ProbeMessage message);

  /// Brings the list of members up to date.
  void look_again();

  /// Makes the total exact, whatever that costs.
  void survey_now();

  void finish();

  /// The processes that have ended since the last call.
  std::vector<ProcessExit> take_departures() { return std::exchange(departures_, {}); }
  [[nodiscard]] bool has_departures() const { return !departures_.empty(); }

  /// As it would be if the process ended now.
  [[nodiscard]] ProcessExit departure_of(Pid pid, const Member& member) const;

  [[nodiscard]] bool is_surveying() const { return survey_.has_value(); }
  [[nodiscard]] Usage usage() const;
  [[nodiscard]] const Tree& tree() const { return tree_; }
  [[nodiscard]] const Progress& progress() const { return progress_; }
  [[nodiscard]] const LimitsAndGpus& surroundings() const { return surroundings_; }

 private:
  void tick();
  void sweep();
  void look_for_processes();
  void scan_descriptors();
  void read_high_water_marks(std::optional<Pid> only = {});
  void note_level(Bytes total);

  void begin_survey_if_wanted(bool at_epoch_end);
  void begin_survey();
  void advance_survey();
  [[nodiscard]] SurveyPlanner::Evidence evidence(bool at_epoch_end) const;

  Sample take_sample();
  bool is_on_the_brink(Seconds now);
  void submit(Sample sample, Recorder::Reason reason);

  void take_in(const ProbeMessage& message, bool reads_all);
  void sample_mark(const ProbeMessage& message, bool is_measured);

  fs::path root_;
  Journal& journal_;
  Tree tree_;
  LimitsAndGpus surroundings_;
  ProcessRecorder roster_;
  SharedMemory shared_;
  Progress progress_;
  Place place_;
  NearOom brink_;
  std::vector<ProcessExit> departures_;

  SurveyPlanner planner_;
  std::optional<Survey> survey_;
  bool has_pss_ = false;
  HeldSamples held_;

  Bytes peak_ = 0;  // since the last sample
  Place peak_place_;
  std::optional<std::int64_t> newest_pid_;

  // Processor seconds per second, and what may be spent at once.
  Budget ticks_{0.004, 0.05};
  Budget surges_{0.001, 0.1};
  Budget sweeps_{0.001, 0.05};
  Budget looks_around_{0.001, 0.05};
  Budget messages_{0.003, 0.5};
  Budget searches_{0.001, 0.1};
  Budget scans_{0.001, 0.1};
  Seconds alert_until_ = 0;  // on the brink, no tick is skipped
  Seconds next_tick_ = 0;
  Seconds next_sweep_ = 0;
  Seconds next_sample_ = 0;
};

}  // namespace lowtide
