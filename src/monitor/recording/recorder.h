#pragma once

#include <functional>
#include <optional>
#include <span>
#include <string_view>

#include "base/budget.h"
#include "monitor/recording/records.h"

namespace lowtide {

/// Chooses what is worth writing, so that a recording's size depends on the run's length alone:
/// not on how short its epochs are, nor on how many processes it has. No I/O.
class Recorder {
 public:
  using Sink = std::function<void(const Record& record, std::string_view line)>;

  explicit Recorder(Sink sink) : sink_(std::move(sink)) {}

  /// The longest gap between samples, for a run of this age.
  static Seconds heartbeat(Seconds now);

  /// For the rare records that are always kept.
  void write(const Record& record) { emit(record); }

  /// A sample is `urgent` if it may be among the last before a kill or a freeze.
  enum class Reason : std::uint8_t { routine, mark, urgent, last };

  /// Keeps a sample if one is due or there is room. One that is dropped passes its peak on.
  void offer(Sample sample, Reason reason);

  /// Keeps the state of every process at one moment, or none of it.
  void offer_snapshot(std::span<const Record> records, Seconds now);

  /// Keeps a single process's start, end or message, unless that would crowd out snapshots.
  void offer_detail(const Record& record, Seconds now);

  /// Keeps a census, unless there have been far more than a diagnosis needs.
  void offer_census(const Census& census);

  /// Keeps a kill or an exception, unless the job has had them by the hundred.
  void offer_clue(const Record& record, Seconds now);

 private:
  double emit(const Record& record);
  [[nodiscard]] bool is_wanted(const Sample& sample, Reason reason) const;
  void thin_ranks(Sample& sample);

  static constexpr double burst = 3e6;

  Sink sink_;
  Budget extra_samples_{20, burst};  // bytes a second
  Budget details_{14, burst};
  Budget censuses_{2, burst / 2};
  Budget clues_{1, burst / 6};
  std::optional<Sample> written_;
  std::optional<Sample> dropped_;
  std::optional<Counts> counts_;
  Seconds ranks_due_ = 0;
  Seconds ranks_due_at_epoch_end_ = 0;
};

}  // namespace lowtide
