#include "monitor/fit/prediction/predictor.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <numeric>
#include <tuple>

#include "monitor/fit/prediction/alignment.h"
#include "monitor/fit/prediction/allocator_model.h"
#include "monitor/fit/prediction/size_law.h"

namespace lowtide::fit::prediction {
namespace {

constexpr std::size_t events_to_scan = 10'000'000;  // after these, the scan's steps grow
constexpr std::int64_t finest_scan = 1024;          // steps in the whole of a large value

double ratio_of(std::int64_t value, std::int64_t other) {
  return static_cast<double>(std::max<std::int64_t>(value, 1)) /
         static_cast<double>(std::max<std::int64_t>(other, 1));
}

/// One run for each value, the nearest first. A run with 1 comes last: an axis of that length needs
/// no copy to be contiguous, so the job allocates differently.
std::vector<const TracedRun*> nearest_first(const std::vector<TracedRun>& runs,
                                            std::int64_t value) {
  std::map<std::int64_t, const TracedRun*> by_value;
  for (const TracedRun& run : runs) {
    if (run.is_whole || !by_value.contains(run.value)) by_value[run.value] = &run;
  }
  std::vector<const TracedRun*> sorted;
  sorted.reserve(by_value.size());
  for (const auto& entry : by_value) sorted.push_back(entry.second);
  std::ranges::sort(sorted, {}, [&](const TracedRun* run) {
    return std::tuple{run->value <= 1, std::abs(std::log(ratio_of(run->value, value))), run->value};
  });
  return sorted;
}

const TracedRun* nearest_whole(const std::vector<TracedRun>& runs, std::int64_t value) {
  const auto sorted = nearest_first(runs, value);
  const auto whole = std::ranges::find_if(sorted, &TracedRun::is_whole);
  return whole == sorted.end() ? nullptr : *whole;
}

/// One trace of a run, with a law for the size of each allocation.
class ScalableTrace {
 public:
  ScalableTrace(const std::vector<TracedRun>& runs, const TracedRun& basis, std::size_t index)
      : trace_(&basis.traces[index]), tie_break_(tie_break_of(*trace_)) {
    std::vector<std::pair<std::int64_t, std::vector<std::optional<Bytes>>>> others;
    for (const TracedRun* run : nearest_first(runs, basis.value)) {
      if (run->value == basis.value || run->traces.size() != basis.traces.size()) continue;
      others.emplace_back(run->value,
                          matching_sizes(*trace_, basis.value, run->traces[index], run->value));
    }
    std::map<std::vector<SizeSample>, std::size_t> known;
    for (std::size_t at = 0; at < trace_->allocations.size(); ++at) {
      std::vector<SizeSample> samples{{basis.value, trace_->allocations[at].size}};
      for (const auto& [value, sizes] : others) {
        if (const auto size = sizes[at]) samples.push_back({value, *size});
      }
      const auto [entry, is_new] = known.emplace(samples, laws_.size());
      if (is_new) laws_.emplace_back(samples);
      law_of_.push_back(entry->second);
    }
  }

  [[nodiscard]] bool could_fit(std::int64_t value, Bytes room) const {
    return least_room(*trace_, sizes_at(value)) <= std::min(room, trace_->settings.limit);
  }

  [[nodiscard]] bool fits(std::int64_t value, Bytes room) const {
    return replay_fits(*trace_, sizes_at(value), tie_break_, room);
  }

  [[nodiscard]] std::size_t events() const { return trace_->events.size(); }

 private:
  [[nodiscard]] std::vector<Bytes> sizes_at(std::int64_t value) const {
    std::vector<Bytes> by_law(laws_.size());
    std::ranges::transform(laws_, by_law.begin(),
                           [&](const SizeLaw& law) { return law.at(value); });
    std::vector<Bytes> sizes(law_of_.size());
    std::ranges::transform(law_of_, sizes.begin(), [&](std::size_t law) { return by_law[law]; });
    return sizes;
  }

  const Trace* trace_;
  TieBreak tie_break_;
  std::vector<SizeLaw> laws_;
  std::vector<std::size_t> law_of_;  // by allocation
};

/// Bisects for the last value up to `most` that passes. `good` is taken to pass.
template <typename Test>
std::int64_t last_that_passes(std::int64_t good, std::int64_t most, Test passes) {
  while (good < most) {
    const auto middle = std::midpoint(most, good);  // rounds towards `most`
    if (passes(middle)) {
      good = middle;
    } else {
      most = middle - 1;
    }
  }
  return good;
}

Prediction predict_from(const std::vector<TracedRun>& runs, const TracedRun& basis,
                        std::int64_t low, std::int64_t high, Bytes room) {
  std::vector<ScalableTrace> traces;
  std::size_t events = 0;
  for (std::size_t index = 0; index < basis.traces.size(); ++index) {
    events += traces.emplace_back(runs, basis, index).events();
  }
  const auto could_fit = [&](std::int64_t value) {
    return std::ranges::all_of(traces, [&](const auto& one) { return one.could_fit(value, room); });
  };
  const auto fits = [&](std::int64_t value) {
    return std::ranges::all_of(traces, [&](const auto& one) { return one.fits(value, room); });
  };

  // Fragmentation can fail a value below one that fits, so scan down from the most that could.
  std::int64_t most = last_that_passes(low - 1, high, could_fit);
  std::int64_t step = std::max<std::int64_t>(most / finest_scan, 1);
  std::int64_t value = most;
  for (std::size_t scanned = 0; value >= low && !fits(value); scanned += events) {
    most = value - 1;
    if (scanned > events_to_scan) step = std::min(step, value / 2) * 2;
    value -= std::clamp<std::int64_t>(step, 1, value - low + 1);
  }
  return {last_that_passes(value, most, fits), fits(low), basis.value};
}

}  // namespace

std::optional<Prediction> predict_largest(const std::vector<TracedRun>& runs, std::int64_t low,
                                          std::int64_t high, Bytes room) {
  const TracedRun* basis = runs.empty() ? nullptr : nearest_whole(runs, runs.back().value);
  if (basis == nullptr) return std::nullopt;
  const Prediction first = predict_from(runs, *basis, low, high, room);
  const TracedRun* nearer = nearest_whole(runs, first.largest);
  return nearer == basis ? first : predict_from(runs, *nearer, low, high, room);
}

}  // namespace lowtide::fit::prediction
