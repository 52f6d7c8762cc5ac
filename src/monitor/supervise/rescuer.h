#pragma once

#include <optional>

#include "monitor/policy/guard.h"
#include "monitor/policy/rescue_planner.h"
#include "monitor/sampling/journal.h"
#include "monitor/sampling/sampler.h"

namespace lowtide {

/// Under --rescue: raises the alarm when the planner says so, and follows the job's answer.
class Rescuer {
 public:
  Rescuer(std::optional<Bytes> budget, Sampler& sampler, Journal& journal)
      : budget_(budget), sampler_(sampler), journal_(journal) {}

  /// `real` is the room below the limit at which the kernel kills.
  RescueState look(const std::optional<Room>& real);

  void heard(const ProbeMessage& message);

  /// Whether a rank that polls has yet to stop, so that others must not leave without it.
  [[nodiscard]] bool awaits_a_poller() const;

  [[nodiscard]] RescueOrder order(bool is_out_of_time) const;

 private:
  [[nodiscard]] RescuePlanner::Reading read(const std::optional<Room>& real) const;
  void raise(const Alarm& alarm);

  std::optional<Bytes> budget_;
  Sampler& sampler_;
  Journal& journal_;
  RescuePlanner planner_;
  std::optional<Alarm> alarm_;
  std::optional<Seconds> told_at_;
  bool is_last_chance_ = false;
  bool is_done_ = false;
  bool has_failed_ = false;
};

}  // namespace lowtide
