#include "monitor/diagnose/trends/growth.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "monitor/diagnose/wording.h"

namespace lowtide {
namespace {

constexpr double least_growth = 32.0 * MiB;

struct Part {
  std::optional<Growth> Growths::* growth;
  const char* name;
  std::optional<Bytes> (*measure)(const Row&);
};

// A sample does not say whose pages are in swap, so they count as the trainer's.
constexpr std::array ram_parts{
    Part{&Growths::trainer, "the trainer's anonymous memory",
         [](const Row& row) { return plus(row.usage.trainer, row.swap); }},
    Part{&Growths::workers, "the loader workers' anonymous memory",
         [](const Row& row) { return std::optional(row.usage.workers); }},
    Part{&Growths::shared, "shared memory",
         [](const Row& row) { return std::optional(row.usage.shared); }},
    Part{&Growths::other, "the anonymous memory of the job's other processes",
         [](const Row& row) { return std::optional(row.usage.other); }},
};

std::optional<Growth> growth_of(const Window& window, const Measure& measure, std::string where) {
  const auto trend = window.trend(measure);
  if (!trend || !trend->steady || trend->rise < least_growth) return std::nullopt;
  const bool is_uneven_leak = !window.by_epoch && !trend->slows && trend->rise >= 4 * least_growth;
  if (window.is_brief() && !trend->even && !is_uneven_leak) return std::nullopt;
  const bool is_straight =
      window.rows.size() >= 6 && trend->even && trend->rise >= 20 * trend->noise;
  return Growth{.window = window,
                .trend = *trend,
                .measure = measure,
                .where = std::move(where),
                .may_be_drift = window.is_brief() || !is_straight};
}

void look_in_ram(const Window& window, Growths& growths) {
  const auto rise_of = [&](const Part& part) {
    return window.trend(part.measure).value_or(Trend{}).rise;
  };
  const double whole = window.trend(total_with_swap).value_or(Trend{}).rise;
  for (const Part& part : ram_parts) {
    // Noise elsewhere can hide a part's growth in the total, but memory that only moved is none.
    if (!(growths.*part.growth) && whole >= rise_of(part) / 2) {
      growths.*part.growth = growth_of(window, part.measure, part.name);
    }
  }
  if (std::ranges::none_of(ram_parts,
                           [&](const Part& part) { return (growths.*part.growth).has_value(); })) {
    const Part& most = *std::ranges::max_element(ram_parts, {}, rise_of);
    const auto* spread = rise_of(most) >= 0.8 * whole ? "" : "several places, most in ";
    growths.*most.growth = growth_of(window, total_with_swap, std::string(spread) + most.name);
  }
}

void look_on_gpu(const Window& window, std::optional<Bytes> Row::* figure,
                 std::optional<Growth>& growth) {
  if (growth) return;
  growth = growth_of(window, [figure](const Row& row) { return row.*figure; }, "GPU memory");
  if (growth) growth->on_gpu = true;
}

}  // namespace

Growths Growths::in(const Window& window) {
  Growths growths;
  for (const auto& part : {std::optional(window), window.second_half()}) {
    if (!part) continue;
    look_in_ram(*part, growths);
    look_on_gpu(*part, &Row::gpu_allocated, growths.gpu_allocated);
    look_on_gpu(*part, &Row::gpu, growths.gpu);
  }
  if (auto& trainer = growths.trainer) {
    const auto in_use = trainer->rise_of(&Row::heap_used);
    if (in_use && *in_use >= trainer->trend.rise / 2) trainer->may_be_drift = false;
  }
  if (growths.gpu) growths.gpu->may_be_drift = true;  // torch keeps what it has once reserved
  return growths;
}

double Growth::per_second(double bytes) const {
  if (!window.by_epoch) return rate_of(bytes);
  const auto epochs = static_cast<double>(window.rows.back().epoch - window.rows.front().epoch);
  return rate_of(bytes) * std::max(epochs, 1.0) / std::max(window.duration(), 1e-3);
}

std::string Growth::pace_of(double rate) const {
  if (window.by_epoch) return size_of(rate) + " per epoch";
  if (std::abs(rate) >= MiB) return size_of(rate) + " per second";
  return size_of(rate * 3600) + " per hour";
}

std::optional<double> Growth::rise_of(const Measure& other) const {
  const auto fitted = window.trend(other);
  return fitted ? std::optional(fitted->rise) : std::nullopt;
}

}  // namespace lowtide
