#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "monitor/runs/oom_attribution.h"
#include "monitor/sampling/run_log.h"
#include "monitor/sampling/sampler.h"
#include "platform/oom_kills.h"

namespace lowtide {

/// Follows the kernel's log and kill counter, and records the OOM kills that hit the job.
class OomTracker {
 public:
  OomTracker(const Process& job, Sampler& sampler, RunLog& run_log);

  /// Takes the process exits from the sampler, and matches them to any new kills.
  void update();

  /// Resolves the last event, with the help of the first process's exit status.
  void conclude(const Ending& ending);

  /// Whether a kill has been seen whose victim is still to be found.
  [[nodiscard]] bool has_open_event() const { return open_.has_value(); }

  /// The latest exits, oldest first.
  [[nodiscard]] std::span<const ProcessExit> exits() const { return exits_; }

  /// The number of kills that were not shown to hit the job.
  [[nodiscard]] std::int64_t other_kills() const { return other_kills_; }

 private:
  /// An event, with what shows whose memory ran out.
  struct Observation {
    OomEvent event;
    std::string counter;
    std::optional<OomCounter::LimitHit> limit_hit;
    bool machine_was_full = false;
  };

  void follow_cgroup();
  void record_sources();
  void open_event(Seconds now);
  void close_event();
  bool record_kills(const Observation& observation);
  void find_limit(const Observation& observation, OomKill& kill) const;

  Pid job_;
  Sampler& sampler_;
  RunLog& run_log_;
  KernelOomLog kernel_log_;
  OomSources sources_;  // before `counter_`, so that a change of cgroup between the two is noticed
  OomCounter counter_;

  std::vector<ProcessExit> exits_;
  Seconds last_update_ = 0;
  bool machine_was_full_ = false;
  std::optional<Observation> open_;
  std::optional<Observation> unmatched_;  // the latest; the job's exit status may yet explain it
  std::int64_t other_kills_ = 0;
  bool is_concluding_ = false;
};

/// Gathers the evidence of why the job ends. Most of it is gone by then, so it is read throughout.
class ExitEvidence {
 public:
  ExitEvidence(const Process& job, Sampler& sampler, RunLog& run_log);

  /// Costs a few system calls four times a second, and again whenever a process has exited.
  void update();

  /// Also adds to a fatal exception what can be read only while its process lives.
  void add(ProbeMessage& message);

  /// How the job ended, for a watcher that is not its parent and so gets no exit status.
  [[nodiscard]] Ending observed_ending() const;

  /// Records the evidence, and returns the outcome that it proves.
  Outcome conclude(Ending ending);

 private:
  void add_descriptor_use(Pid pid, ExceptionInfo& exception);
  void read_dev_shm();
  void read_commit();
  void read_descriptors();
  void search_journal(ExitConditions& conditions);

  Pid job_;
  Sampler& sampler_;
  RunLog& run_log_;
  OomTracker oom_tracker_;
  bool job_has_raised_ = false;
  bool job_has_shut_down_ = false;  // Python ran its exit handlers
  Seconds next_update_ = 0;
  ExitConditions recent_;
  Seconds descriptors_time_ = 0;  // of `recent_.descriptors`
  Seconds commit_time_ = 0;       // of `recent_.commit`
  DescriptorUse last_counted_;
};

}  // namespace lowtide
