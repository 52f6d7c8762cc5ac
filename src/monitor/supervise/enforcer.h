#pragma once

#include <map>
#include <optional>
#include <string>

#include "monitor/policy/guard.h"
#include "monitor/sampling/journal.h"
#include "monitor/sampling/sampler.h"
#include "monitor/supervise/output_watch.h"
#include "monitor/supervise/rescuer.h"

namespace lowtide {

/// Puts the job's situation to the guard, and carries out what it decides.
class Enforcer {
 public:
  Enforcer(Bounds bounds, Sampler& sampler, Journal& journal);

  void enforce();

  /// Call it before the process is let go on.
  void heard(const ProbeMessage& message);
  [[nodiscard]] ProbeReply reply_to(const ProbeMessage& message) const;

  [[nodiscard]] std::optional<Outcome> outcome() const { return guard_.outcome(); }

 private:
  [[nodiscard]] Situation situation() const;
  [[nodiscard]] std::string name_the_save(const Situation& situation) const;
  void read_room();
  void confirm_total();

  void end_scripts_above(const ProbeMessage& message) const;
  void signal_all(int signal) const;

  Guard guard_;
  Sampler& sampler_;
  Journal& journal_;
  std::optional<Rescuer> rescuer_;
  std::optional<Room> room_;  // below the limit at which the kernel kills
  Seconds next_room_ = 0;
  std::map<Pid, std::string> saving_to_;
  bool saw_stopping_ = false;
  bool saw_rescue_ = false;
  bool said_why_ = false;
  Guard::Action action_ = Guard::Action::none;
  OutputWatch outputs_;
};

}  // namespace lowtide
