#include "monitor/diagnose/trends/holder_growth.h"

#include <algorithm>
#include <utility>

namespace lowtide {
namespace {

struct CensusValue {
  const Census* census = nullptr;
  std::int64_t value = 0;
};

/// The holder's metric in each census that would have seen it, from the last one before `since`.
std::vector<CensusValue> values_of(const CensusHistory& history, const Holder& holder,
                                   const HolderMetric& metric, Seconds since) {
  std::vector<CensusValue> values;
  for (const Census& census : history.at_steps) {
    const std::int64_t value = value_in(&census, holder, metric);
    const bool may_have_missed_it = value == 0 && census.holdings.timed_out;
    if ((census.holdings.deep || !holder.deep) && !may_have_missed_it) {
      values.push_back({&census, value});
    }
  }
  while (values.size() > 3 && values[1].census->time <= since) values.erase(values.begin());
  return values;
}

void raise_rates(HolderGrowth& grown, const CensusValue& from, const CensusValue& to) {
  const auto added = static_cast<double>(to.value - from.value);
  const auto steps = static_cast<double>(to.census->holdings.steps - from.census->holdings.steps);
  const auto epochs = static_cast<double>(to.census->epoch - from.census->epoch);
  const Seconds seconds = to.census->time - to.census->holdings.seconds - from.census->time;
  if (steps > 0) grown.per_step = std::max(grown.per_step, added / steps);
  if (epochs > 0) grown.per_epoch = std::max(grown.per_epoch, added / epochs);
  if (seconds > 0) grown.per_second = std::max(grown.per_second, added / seconds);
}

/// Nothing unless the holder is at its largest in `seen_in`, so that it is found only once.
std::optional<HolderGrowth> growth_up_to(const Holder& holder, const Census& seen_in,
                                         const std::vector<CensusValue>& values) {
  const auto peak = std::ranges::max_element(values, {}, &CensusValue::value);
  if (peak == values.end() || peak->census != &seen_in) return std::nullopt;
  const std::int64_t amount = peak->value - values.front().value;
  int rises = 0;
  for (auto at = values.begin(); at != peak; ++at) {
    rises += std::next(at)->value - at->value > amount / 50 ? 1 : 0;
  }
  const int min_rises = holder.deep && values.size() == 2 ? 1 : 2;  // deep censuses are rare
  if (amount <= 0 || rises < min_rises) return std::nullopt;

  const CensusValue& middle = values[(values.size() - 1) / 2];
  HolderGrowth grown{.holder = &holder,
                     .first = values.front().census,
                     .peak = peak->census,
                     .amount = amount,
                     .is_ongoing = values.back().value - middle.value >= amount / 6};
  raise_rates(grown, values.front(), values.back());
  raise_rates(grown, middle, values.back());  // the growth may have started late
  return grown;
}

}  // namespace

double HolderGrowth::rise_over(const Window& window) const {
  const auto steps = window.samples.back().steps - window.samples.front().steps;
  if (steps > 0 && per_step > 0) return per_step * static_cast<double>(steps);
  const auto epochs = window.samples.back().epoch - window.samples.front().epoch;
  if (window.by_epoch && per_epoch > 0) return per_epoch * static_cast<double>(epochs);
  return per_second * window.duration();
}

std::vector<HolderGrowth> find_growing_holders(const std::map<Pid, CensusHistory>& histories,
                                               const HolderMetric& metric, Seconds since) {
  std::vector<HolderGrowth> found;
  for (const auto& [pid, history] : histories) {
    if (history.at_steps.empty() || history.at_steps.back().time < since) continue;
    for (const Census& census : history.at_steps) {
      for (const Holder& holder : census.holdings.holders) {
        if (metric(holder) == 0) continue;
        const auto grown = growth_up_to(holder, census, values_of(history, holder, metric, since));
        const bool is_repeated = !holder.path && !found.empty() && found.back().peak == &census &&
                                 !found.back().holder->path;
        if (grown && !is_repeated) found.push_back(*grown);
      }
    }
  }
  std::ranges::sort(found, {}, [](const HolderGrowth& grown) {
    return std::pair(!grown.holder->path, -grown.amount);
  });
  return found;
}

}  // namespace lowtide
