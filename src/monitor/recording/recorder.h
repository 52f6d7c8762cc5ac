#pragma once

#include <functional>
#include <optional>
#include <span>
#include <string_view>
#include <utility>

#include "base/token_bucket.h"
#include "monitor/recording/records.h"

namespace lowtide {

/// Chooses which records to write, so that a recording's size depends only on the run's duration,
/// not on the number of epochs or processes. No I/O.
class Recorder {
 public:
  using Sink = std::function<void(const Record& record, std::string_view line)>;

  explicit Recorder(Sink sink) : sink_(std::move(sink)) {}

  /// The longest gap between samples, which grows with the age of the run.
  static Seconds max_sample_interval(Seconds now);

  /// For the rare records that are always kept.
  void write(const Record& record) { emit(record); }

  /// A sample is `urgent` if it may be one of the last before a kill or a freeze.
  enum class Reason : std::uint8_t { routine, mark, urgent, last };

  /// Keeps a sample if one is due or the budget allows. A dropped sample passes its peak on.
  void offer(Sample sample, Reason reason);

  /// Keeps the records of all processes at one moment, or none of them.
  void offer_snapshot(std::span<const Record> records, Seconds now);

  /// Keeps a single process's start, end or message, unless that would crowd out snapshots.
  void offer_detail(const Record& record, Seconds now);

  /// Keeps a census, unless there have been far more than a diagnosis needs.
  void offer_census(const Census& census);

  /// Keeps a new height. A part of the budget is reserved for heights near the limit, which may be
  /// the job's last.
  void offer_height(const Height& height, bool is_near_limit);

  /// Keeps an account of a GPU, or a message with new GPU peaks. A part of the budget is only for
  /// what `is_vital`, as an OOM is.
  void offer_gpu_detail(const Record& record, Seconds now, bool is_vital);

  /// Keeps a message with a large input, unless the job has had a thousand.
  void offer_large_input(const ProbeMessage& message);

  /// Keeps a kill or an exception, unless the job has already had hundreds.
  void offer_exit_evidence(const Record& record, Seconds now);

 private:
  double emit(const Record& record);  // returns the bytes written
  [[nodiscard]] bool is_wanted(const Sample& sample, Reason reason) const;
  void thin_ranks(Sample& sample);

  static constexpr double burst = 3e6;  // bytes

  Sink sink_;
  TokenBucket extra_samples_{20, burst};  // bytes per second
  TokenBucket details_{14, burst};
  TokenBucket censuses_{2, burst / 2};
  TokenBucket heights_{1, burst / 3};
  TokenBucket gpu_details_{4, burst};
  TokenBucket large_inputs_{1, burst / 6};
  TokenBucket exit_evidence_{1, burst / 6};
  std::optional<Sample> last_written_;
  std::optional<Sample> last_dropped_;
  std::optional<Counts> last_counts_;
  std::optional<Bytes> last_allocator_peak_;
  Seconds ranks_due_ = 0;
  Seconds ranks_due_at_epoch_end_ = 0;
};

}  // namespace lowtide
