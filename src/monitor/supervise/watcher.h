#pragma once

#include <optional>
#include <vector>

#include "base/token_bucket.h"
#include "monitor/diagnose/outlook.h"
#include "monitor/policy/census_planner.h"
#include "monitor/policy/warner.h"
#include "monitor/sampling/sampler.h"
#include "monitor/supervise/exit_evidence.h"
#include "monitor/supervise/job_controller.h"
#include "monitor/supervise/probe_link.h"
#include "monitor/supervise/source_quoter.h"

namespace lowtide {

/// The main loop of one attempt: samples the process tree and answers its probes. A failure in here
/// becomes a notice, since the caller must still see the job to its end.
class Watcher {
 public:
  /// `link` may be null.
  Watcher(ProcessTree tree, const Process& job, ProbeLink* link, StopConditions conditions,
          RunLog& run_log, const DescribeEvent& describe);

  /// Waits for one tick at most, and does what is due. True if `other` has an event.
  bool run_once(EventSource other);

  /// Runs until the tree is empty, or for `timeout`.
  void await_empty_tree(Seconds timeout);

  void scan_pages_now();
  void finish();

  /// Records the evidence of how the job ended, and gives `ending` the outcome that it proves.
  /// Call it once, after finish().
  [[nodiscard]] Ending conclude(Ending ending);

  [[nodiscard]] Ending observed_ending() const { return exit_evidence_.observed_ending(); }

  [[nodiscard]] const TrackedProcesses& processes() const { return sampler_.tree().processes(); }

  /// Nothing unless lowtide is the reason that the job ends.
  [[nodiscard]] std::optional<Outcome> forced_outcome() const { return controller_.outcome(); }

  void on_sigterm() { controller_.on_sigterm(); }
  [[nodiscard]] bool is_awaiting_rescue() const { return controller_.is_awaiting_rescue(); }

 private:
  template <typename Work>
  void catch_failure(Work work);
  void receive_messages();
  void record_source_lines(const ProbeLink::Received& received);
  void send_replies();
  void send_metrics(const ProbeLink::Received& request);
  [[nodiscard]] std::optional<CensusPlanner::Reading> read_process(Pid pid) const;
  std::optional<CensusRequest> plan_census(const ProbeMessage& message);
  [[nodiscard]] bool awaits_last_census() const;
  void record_height(const ProbeMessage& message, Height height);
  void record_census(Pid pid, Holdings holdings);
  void check_for_missing_probes();
  void warn();
  void warn_of_inputs();

  RunLog& run_log_;
  DescribeEvent describe_;
  ProbeLink* link_;
  Sampler sampler_;
  ExitEvidence exit_evidence_;
  JobController controller_;
  CensusPlanner census_planner_;
  SourceQuoter source_quoter_;
  Warner warner_;
  Outlook outlook_;  // from the latest diagnosis
  KnownFindings known_findings_;
  bool has_new_finding_ = false;
  TokenBucket metrics_budget_{0.001, 0.1};  // CPU seconds per second, and a burst
  std::vector<ProbeLink::Received> unanswered_;
  Seconds next_wait_ = 0;
};

}  // namespace lowtide
