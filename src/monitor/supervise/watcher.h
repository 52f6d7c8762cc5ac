#pragma once

#include <optional>
#include <vector>

#include "monitor/sampling/sampler.h"
#include "monitor/supervise/census_scheduler.h"
#include "monitor/supervise/enforcer.h"
#include "monitor/supervise/exit_evidence.h"
#include "monitor/supervise/probe_link.h"

namespace lowtide {

/// Samples a tree and answers its probes. Nothing that goes wrong in here reaches the caller, who
/// has a job to see to its end.
class Watcher {
 public:
  /// `link` may be null.
  Watcher(Tree tree, Pid job, ProbeLink* link, Bounds bounds, Journal& journal);

  /// Works for one tick at most. True if `fd` can be read.
  bool work(int fd);

  /// Goes on for a while, or until the tree is empty.
  void linger(Seconds duration);

  void survey_now();
  void finish();

  /// Records the evidence of how the job ended, and gives `ending` the outcome that it proves.
  /// Call it once, after `finish`.
  [[nodiscard]] Ending conclude(Ending ending);

  [[nodiscard]] const Members& members() const { return sampler_.tree().members(); }
  [[nodiscard]] std::optional<Outcome> forced_outcome() const { return enforcer_.outcome(); }

 private:
  template <typename Work>
  void shielded(Work work);
  void listen();
  void answer();
  void look_for_silent_pythons();

  Journal& journal_;
  ProbeLink* link_;
  Sampler sampler_;
  ExitEvidence coroner_;
  Enforcer enforcer_;
  CensusScheduler inquirer_;
  std::vector<ProbeLink::Received> unanswered_;
  Seconds idle_ = 0;
};

}  // namespace lowtide
