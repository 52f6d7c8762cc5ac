#pragma once

#include "guard/guard.h"
#include "watch/journal.h"
#include "watch/output_watch.h"
#include "watch/sampler.h"

namespace lowtide {

/// Puts the job's situation to the guard, and carries out what it decides.
class Enforcer {
 public:
  Enforcer(Bounds bounds, Sampler& sampler, Journal& journal)
      : guard_(bounds), sampler_(sampler), journal_(journal) {}

  void enforce();

  /// Call it before the process is let go on.
  void heard(const ProbeMessage& message);
  [[nodiscard]] ProbeReply reply_to(const ProbeMessage& message) const;

  [[nodiscard]] std::optional<Outcome> outcome() const { return guard_.outcome(); }

 private:
  [[nodiscard]] Situation situation() const;
  void confirm_total();

  void signal_all(int signal) const;

  Guard guard_;
  Sampler& sampler_;
  Journal& journal_;
  bool saw_stopping_ = false;
  bool said_why_ = false;
  Guard::Action action_ = Guard::Action::none;
  OutputWatch outputs_;
};

}  // namespace lowtide
