#include "monitor/diagnose/trends/growth.h"

#include <algorithm>
#include <array>
#include <utility>

namespace lowtide {
namespace {

constexpr double min_growth = 32.0 * MiB;

struct RamRegion {
  MemoryRegion region;
  std::optional<Growth> Growths::* growth;
  std::optional<Bytes> (*metric)(const CompactSample&);
};

template <Bytes Usage::* part>
std::optional<Bytes> usage_of(const CompactSample& sample) {
  return sample.usage.*part;
}

/// A sample does not say whose pages are in swap, so they count as the trainer's.
std::optional<Bytes> trainer_with_swap(const CompactSample& sample) {
  return sum_known(sample.usage.trainer, sample.swap);
}

constexpr std::array ram_regions{
    RamRegion{MemoryRegion::trainer, &Growths::trainer, trainer_with_swap},
    RamRegion{MemoryRegion::workers, &Growths::workers, usage_of<&Usage::workers>},
    RamRegion{MemoryRegion::shared, &Growths::shared, usage_of<&Usage::shared>},
    RamRegion{MemoryRegion::other, &Growths::other, usage_of<&Usage::other>},
};

/// A trend ignores outliers, but a report gives it beside the levels at the window's ends, and the
/// two must agree. So this drops a few outlying ends, and lowers the trend to what is left. False
/// if the memory has mostly come back.
bool reconcile_with_ends(Window& window, Trend& trend, const SampleMetric& metric) {
  auto& samples = window.samples;
  std::erase_if(samples, [&](const CompactSample& sample) { return !metric(sample); });
  const auto rise = [&](std::size_t from, std::size_t to) {
    return static_cast<double>(metric(samples[to]).value_or(0) - metric(samples[from]).value_or(0));
  };
  const auto drop_first = [&] {
    window.earlier.push_back(samples.front());
    samples.erase(samples.begin());
  };
  while (samples.size() > min_trend_points && window.position_of(samples[1]) <= trend.from) {
    drop_first();
  }
  const auto most_shown = [&] { return rise(0, samples.size() - 1) + (2 * trend.noise); };
  const auto least_rise = [&] { return 0.85 * trend.rate * window.span(); };
  for (auto spare = samples.size() / 8; spare > 0 && most_shown() < least_rise(); --spare) {
    const std::size_t last = samples.size() - 1;
    const std::size_t middle = last / 2;
    if (rise(0, middle) < rise(middle, last)) {
      drop_first();
    } else {
      samples.pop_back();
    }
  }
  const double fitted = std::min(trend.rise, trend.rate * window.span());
  if (rise(0, samples.size() - 1) < fitted / 2) return false;
  trend.rise = std::min(fitted, most_shown());
  trend.rate = std::min(trend.rate, most_shown() / window.span());
  return true;
}

std::optional<Growth> growth_of(Window window, const SampleMetric& metric, MemoryRegion region,
                                bool is_spread = false) {
  auto trend = window.trend(metric);
  if (!trend || !trend->steady || !reconcile_with_ends(window, *trend, metric)) return std::nullopt;
  if (trend->rise < min_growth) return std::nullopt;
  const bool is_uneven_leak = !window.by_epoch && !trend->slows && trend->rise >= 4 * min_growth;
  if (window.is_brief() && !trend->even && !is_uneven_leak) return std::nullopt;
  const bool is_straight =
      window.samples.size() >= 6 && trend->even && trend->rise >= 20 * trend->noise;
  return Growth{.window = window,
                .trend = *trend,
                .metric = metric,
                .region = region,
                .is_spread = is_spread,
                .may_be_drift = window.is_brief() || !is_straight};
}

void find_growth_in_ram(const Window& window, Growths& growths) {
  const auto rise_of = [&](const RamRegion& ram) {
    return window.trend(ram.metric).value_or(Trend{}).rise;
  };
  const double total_rise = window.trend(total_with_swap).value_or(Trend{}).rise;
  bool has_found = false;
  for (const RamRegion& ram : ram_regions) {
    auto& growth = growths.*ram.growth;
    // The total must rise too, or memory has only moved between regions. Half is enough, since
    // noise in other regions can hide the rest.
    if (!growth && total_rise >= rise_of(ram) / 2)
      growth = growth_of(window, ram.metric, ram.region);
    has_found = has_found || growth;
  }
  if (has_found) return;
  const RamRegion& fastest = *std::ranges::max_element(ram_regions, {}, rise_of);
  const bool is_spread = rise_of(fastest) < 0.8 * total_rise;
  growths.*fastest.growth = growth_of(window, total_with_swap, fastest.region, is_spread);
}

struct CensusValue {
  const Census* census = nullptr;
  std::int64_t value = 0;
};

/// Whether all that a holder had `before` could be under a name that is new in `after`, as when a
/// function returns the list that it filled.
bool has_new_name(const CensusValue& before, const CensusValue& after, const HolderMetric& metric) {
  if (before.value == 0 || after.value > 0) return false;
  return std::ranges::any_of(after.census->holdings.holders, [&](const Holder& other) {
    return metric(other) >= before.value && value_in(before.census, other, metric) == 0;
  });
}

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
  // A holder that was renamed before the last census would seem to have been freed. Its new name is
  // in only that census, so the growth would be found under neither name.
  if (values.size() > 1 && has_new_name(values[values.size() - 2], values.back(), metric)) {
    values.pop_back();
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
                                         const std::vector<CensusValue>& values, Seconds since) {
  const auto peak = std::ranges::max_element(values, {}, &CensusValue::value);
  if (peak == values.end() || peak->census != &seen_in) return std::nullopt;
  const std::int64_t amount = peak->value - values.front().value;
  int rises = 0;
  for (auto at = values.begin(); at != peak; ++at) {
    rises += std::next(at)->value - at->value > amount / 50 ? 1 : 0;
  }
  // Deep or slow censuses are rare. If there are only two, one rise is enough for a deep holder, or
  // within steady growth.
  const bool is_within_growth = since > 0 && peak->census->time > since;
  const int min_rises = (holder.deep || is_within_growth) && values.size() == 2 ? 1 : 2;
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

Growths Growths::in(const Window& window) {
  Growths growths;
  for (const auto& part : {std::optional(window), window.second_half()}) {
    if (!part) continue;
    find_growth_in_ram(*part, growths);
    if (!growths.gpu_allocated) {
      growths.gpu_allocated = growth_of(*part, &CompactSample::gpu_allocated, MemoryRegion::gpu);
    }
    if (!growths.gpu) growths.gpu = growth_of(*part, &CompactSample::gpu, MemoryRegion::gpu);
  }
  if (auto& trainer = growths.trainer) {
    const auto in_use = trainer->rise_of(&CompactSample::heap_used);
    if (in_use && *in_use >= trainer->trend.rise / 2) trainer->may_be_drift = false;
  }
  if (growths.gpu) growths.gpu->may_be_drift = true;  // torch keeps what it has once reserved
  return growths;
}

double Growth::per_second(double bytes) const {
  if (!window.by_epoch) return rate_of(bytes);
  const auto epochs = window.samples.back().epoch - window.samples.front().epoch;
  return rate_of(bytes) * std::max(static_cast<double>(epochs), 1.0) /
         std::max(window.duration(), 1e-3);
}

std::optional<double> Growth::rise_of(const SampleMetric& other) const {
  const auto fitted = window.trend(other);
  return fitted ? std::optional(fitted->rise) : std::nullopt;
}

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
        const auto grown =
            growth_up_to(holder, census, values_of(history, holder, metric, since), since);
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
