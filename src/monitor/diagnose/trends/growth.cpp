#include "monitor/diagnose/trends/growth.h"

#include <algorithm>
#include <array>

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

std::optional<Growth> growth_of(const Window& window, const SampleMetric& metric,
                                MemoryRegion region, bool is_spread = false) {
  const auto trend = window.trend(metric);
  if (!trend || !trend->steady || trend->rise < min_growth) return std::nullopt;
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

}  // namespace lowtide
