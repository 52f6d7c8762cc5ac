#pragma once

#include <map>
#include <optional>

#include "monitor/recording/records.h"

namespace lowtide {

/// Merges the probes' messages into the progress of the whole job. Ranks run side by side, so
/// their epochs count once; scripts that run one after another add up. No I/O.
class JobProgress {
 public:
  void update(const ProbeMessage& message);
  void remove(Pid pid);

  /// Whether any probe has sent a message. Until then, counts are unknown rather than zero.
  [[nodiscard]] bool is_known() const { return !probes_.empty() || !exited_by_rank_.empty(); }

  [[nodiscard]] bool has_seen_trainer() const { return has_seen_trainer_; }
  [[nodiscard]] bool has_seen_step() const { return has_seen_step_; }

  /// The latest message of each live process.
  [[nodiscard]] const std::map<Pid, ProbeMessage>& probes() const { return probes_; }
  [[nodiscard]] const ProbeMessage* message_of(Pid pid) const;

  /// The process whose phase stands for the job's: normally the trainer of the lowest rank.
  [[nodiscard]] const ProbeMessage* leader() const { return message_of(leader_); }
  [[nodiscard]] Place place() const;
  [[nodiscard]] Counts counts() const { return max_over_ranks().counts; }
  [[nodiscard]] std::int64_t steps() const { return max_over_ranks().steps; }

  /// The epochs done by the other processes of the sender's rank, live or exited.
  [[nodiscard]] std::int64_t epochs_of_same_rank(const ProbeMessage& message) const;

  /// The sum of one figure over the trainers or, if the job has had none, over its processes.
  [[nodiscard]] std::optional<Bytes> sum(std::optional<Bytes> ProbeMessage::* figure) const;

  /// What torch has reserved in all processes, including those that have taken no step.
  [[nodiscard]] std::optional<Bytes> gpu_reserved() const;

  /// The same when the sender of `message`, its latest, was at its recent peak.
  [[nodiscard]] std::optional<Bytes> gpu_peak_with(const ProbeMessage& message) const;

  [[nodiscard]] bool any(bool ProbeMessage::* flag) const;

 private:
  struct Totals {
    void add(const ProbeMessage& message);

    std::int64_t steps = 0;
    Counts counts;
  };

  [[nodiscard]] Totals max_over_ranks() const;
  void elect_leader();

  std::map<Pid, ProbeMessage> probes_;
  Pid leader_ = 0;
  std::map<std::int64_t, Totals> exited_by_rank_;
  bool has_seen_trainer_ = false;
  bool has_seen_step_ = false;
};

}  // namespace lowtide
