#pragma once

#include <optional>
#include <vector>

#include "watch/coroner.h"
#include "watch/enforcer.h"
#include "watch/inquirer.h"
#include "watch/probe_link.h"
#include "watch/sampler.h"

namespace lowtide {

/// Samples a tree and answers its probes. Nothing that goes wrong in here reaches the caller, who
/// has a job to see to its end.
class Watcher {
 public:
  /// `link` may be null.
  Watcher(Tree tree, pid_t job, ProbeLink* link, Bounds bounds, Journal& journal);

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
  Coroner coroner_;
  Enforcer enforcer_;
  Inquirer inquirer_;
  std::vector<ProbeLink::Received> unanswered_;
  Seconds idle_ = 0;
};

}  // namespace lowtide
