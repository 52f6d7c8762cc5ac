#pragma once

#include <map>
#include <optional>

#include "monitor/recording/records.h"

namespace lowtide {

/// Merges what the probes say into one story of the job. Ranks run side by side, so an epoch counts
/// once; scripts that run one after another add up. No I/O.
class Progress {
 public:
  void update(const ProbeMessage& message);
  void retire(Pid pid);

  /// Whether any probe has spoken. Until then, counts are unknown rather than zero.
  [[nodiscard]] bool is_known() const { return !live_.empty() || !retired_.empty(); }

  [[nodiscard]] bool has_known_a_trainer() const { return has_known_a_trainer_; }
  [[nodiscard]] bool has_known_a_step() const { return has_known_a_step_; }

  [[nodiscard]] const std::map<Pid, ProbeMessage>& processes() const { return live_; }
  [[nodiscard]] const ProbeMessage* lead() const;
  [[nodiscard]] Place place() const;
  [[nodiscard]] Counts counts() const { return merged().counts; }
  [[nodiscard]] std::int64_t steps() const { return merged().steps; }

  /// The epochs that other processes of the same rank have done.
  [[nodiscard]] std::int64_t epochs_beside(const ProbeMessage& message) const;

  /// The sum of one figure over the trainers.
  [[nodiscard]] std::optional<Bytes> sum(std::optional<Bytes> ProbeMessage::* figure) const;
  [[nodiscard]] bool any(bool ProbeMessage::* flag) const;

 private:
  struct Tally {
    void add(const ProbeMessage& message);

    std::int64_t steps = 0;
    Counts counts;
  };

  [[nodiscard]] Tally merged() const;
  void elect_lead();

  std::map<Pid, ProbeMessage> live_;
  Pid lead_ = 0;
  std::map<std::int64_t, Tally> retired_;  // by rank
  bool has_known_a_trainer_ = false;
  bool has_known_a_step_ = false;
};

}  // namespace lowtide
