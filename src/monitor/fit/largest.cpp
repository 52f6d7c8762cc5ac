#include "monitor/fit/largest.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <vector>

#include "monitor/fit/prediction/predictor.h"

namespace lowtide::fit {
namespace {

constexpr int max_exploring_runs = 3;  // which leaves two to confirm the answer

std::int64_t next_odd(std::int64_t value) {
  return value % 2 == 0 ? value + 1 : value;
}

/// The search explores with spare memory at a small value, a larger one, and the predicted answer.
/// It then tests the prediction and the value after it on the card's true size.
class LargestSearch {
 public:
  LargestSearch(Range range, Bytes room, const RunValue& run)
      : open_(range), room_(room), run_(&run) {}

  Largest find() {
    while (!is_closed_ && open_.low <= open_.high) {
      carry_out(next_step());
    }
    return {.value = fitting_, .is_confirmed = !ends_at_failure_};
  }

 private:
  struct Step {
    std::int64_t value = 0;
    bool spare = false;
    std::optional<bool> should_fit;
  };

  [[nodiscard]] Step next_step() const {
    const auto prediction =
        prediction::predict_largest(runs_, open_.low, open_.high, room_ - outside_);
    if (const auto sure = values_within_promised_runs()) {
      const auto guess = prediction && runs_.size() > 1 ? prediction->largest : middle();
      return {std::clamp(guess, sure->low, sure->high)};
    }
    if (count_ == 0) return {first_value(), /*spare=*/true};
    if (!prediction) return {middle()};
    if (count_ == 1) return second_step(prediction->largest >= runs_.front().value);

    if (ends_at_failure_ && prediction->largest == open_.high) return {middle()};

    const auto value = std::max(prediction->largest, open_.low);
    const bool is_far = std::abs(value - prediction->basis) > 1;
    if (count_ < max_exploring_runs && is_far && value > 1) return {value, /*spare=*/true};
    // Once one run can settle the search, stop looking beyond a value that fragmentation fails.
    const bool can_settle = count_ > max_exploring_runs && fitting_ && !prediction->lowest_fits;
    return test_of(can_settle ? open_.low - 1 : prediction->largest);
  }

  /// If bisection can still finish within `promised_runs`, the values that the next run may try
  /// without losing that.
  [[nodiscard]] std::optional<Range> values_within_promised_runs() const {
    if (count_ >= promised_runs) return std::nullopt;
    const std::int64_t each_side = std::llround(std::exp2(promised_runs - count_ - 1)) - 1;
    if (open_.high - open_.low > 2 * each_side) return std::nullopt;
    const auto reach = std::min(each_side, open_.high - open_.low);
    return Range{open_.high - reach, open_.low + reach};
  }

  /// Small, so that the run is cheap whatever the range. An odd value shows which sizes are padded
  /// or rounded, and seldom gives a tensor the size of a weight.
  [[nodiscard]] std::int64_t first_value() const {
    return within_open(std::max<std::int64_t>(open_.high > 256 ? 13 : 5, next_odd(open_.low)));
  }

  [[nodiscard]] Step second_step(bool first_fits) const {
    const auto first = runs_.front().value;
    if (!first_fits) {
      if (first <= open_.low + 1) return {open_.low};
      return {within_open(std::max<std::int64_t>(first / 2, 2)), /*spare=*/true};
    }
    // Far enough to tell the laws apart, but not so far that a quadratic cost swamps the host.
    const double headroom = static_cast<double>(room_) / static_cast<double>(first_peak_ + 1);
    const double value = static_cast<double>(first) * std::clamp(headroom, 2.5, 16.0);
    if (value >= static_cast<double>(open_.high)) return {open_.high, /*spare=*/true};
    // Twice an odd number: no padding divides it, and halving it rounds unlike the first value.
    return {within_open(2 * next_odd(std::llround(value / 2))), /*spare=*/true};
  }

  /// Each wrong prediction keeps the next test further from the values that are known, so that a
  /// useless prediction ends in bisection.
  [[nodiscard]] Step test_of(std::int64_t largest) const {
    double margin = 0;
    if (misses_ >= 2) {
      const double first_margin = std::max(static_cast<double>(within_open(largest)) / 64, 1.0);
      margin = first_margin * std::pow(4, misses_ - 2);
    }
    if (2 * margin >= static_cast<double>(open_.high - open_.low) && margin > 0) return {middle()};
    const auto distance = static_cast<std::int64_t>(margin);
    const auto value = std::clamp(largest, open_.low + distance, open_.high - distance);
    return {value, /*spare=*/false, /*should_fit=*/value <= largest};
  }

  void carry_out(const Step& step) {
    using enum Observation::Result;
    const Observation seen = (*run_)(step.value, step.spare);
    if (++count_ == 1) first_peak_ = seen.allocated;
    outside_ = std::max(outside_, seen.outside);
    if (seen.result != failed) {
      keep_traces(step, seen);
      if (step.should_fit && *step.should_fit != (seen.result == fits)) ++misses_;
    }
    if (seen.result == untested && step.spare) return;
    if (seen.result == fits) fitting_ = step.value;
    if (seen.result != fits) ends_at_failure_ = seen.result != too_large;
    // A job that has run before may have met a limit of its own, such as its longest sequence.
    const bool never_ran = seen.result == failed && count_ == 1;
    is_closed_ = never_ran || step.value == (seen.result == fits ? open_.high : open_.low);
    if (is_closed_) return;
    if (seen.result == fits) {
      open_.low = step.value + 1;
    } else {
      open_.high = step.value - 1;
    }
  }

  void keep_traces(const Step& step, const Observation& seen) {
    auto traces = prediction::read_traces(seen.folder / trace_file_name);
    if (traces.empty()) {
      // With another allocator than torch's own, the peak stands for all allocations.
      if (!step.spare && seen.result != Observation::Result::fits) return;
      traces.emplace_back().allocate(
          {.size = std::clamp<Bytes>(seen.allocated - seen.outside, 1, max_bytes)});
    }
    // On a full card torch empties its cache by itself, which it might not do with another value.
    const auto was_short = [&](const prediction::Trace& trace) {
      return trace.has_failure || (!step.spare && trace.empties_cache());
    };
    const bool is_whole = std::ranges::none_of(traces, was_short) &&
                          (step.spare || seen.result == Observation::Result::fits);
    runs_.push_back({step.value, std::move(traces), is_whole});
  }

  [[nodiscard]] std::int64_t middle() const { return std::midpoint(open_.low, open_.high); }
  [[nodiscard]] std::int64_t within_open(std::int64_t value) const {
    return std::clamp(value, open_.low, open_.high);
  }

  Range open_;  // the values between the largest that fitted and the least that did not
  Bytes room_;
  const RunValue* run_;
  std::vector<prediction::TracedRun> runs_;
  std::optional<std::int64_t> fitting_;
  Bytes first_peak_ = 0;
  Bytes outside_ = 0;
  int count_ = 0;
  int misses_ = 0;

  bool is_closed_ = false;        // nothing is left to try
  bool ends_at_failure_ = false;  // the value after `open_` failed for another reason than memory
};

}  // namespace

Largest find_largest(Range range, Bytes room, const RunValue& run) {
  return LargestSearch(range, room, run).find();
}

}  // namespace lowtide::fit
