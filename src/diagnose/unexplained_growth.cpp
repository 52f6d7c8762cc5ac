#include "diagnose/unexplained_growth.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cmath>

namespace lowtide {
namespace {

constexpr double least_growth = 32.0 * MiB;

struct Part {
  const char* name;
  std::optional<Bytes> (*measure)(const Row&);
  const char* experiment;
};

constexpr std::array parts{
    Part{"the trainer's anonymous memory",
         [](const Row& row) { return std::optional(row.usage.trainer); },
         "Look for what the loop keeps from each step, such as losses or outputs in a list. Then "
         "rerun without callbacks and loggers."},
    Part{"the loader workers' anonymous memory",
         [](const Row& row) { return std::optional(row.usage.workers); },
         "Rerun with num_workers=0. If the growth moves to the trainer, the dataset keeps "
         "something; if it stops, the workers were copying pages of a large Python structure."},
    Part{"shared memory", [](const Row& row) { return std::optional(row.usage.shared); },
         "Look for batches that are kept after their step, and rerun with num_workers=0."},
    Part{"the anonymous memory of the job's other processes",
         [](const Row& row) { return std::optional(row.usage.other); },
         "Find the process under `processes` in `lowtide report --format json`, and rerun "
         "without it."},
    Part{"swap", [](const Row& row) { return row.swap; },
         "Rerun with no workers, no cache and no loggers, and restore them one at a time."},
};

/// Swap counts: a leak that is being swapped out is still a leak.
std::optional<Bytes> total(const Row& row) {
  return plus(row.usage.total(), row.swap);
}
std::optional<Bytes> heap_used(const Row& row) {
  return row.heap_used;
}
std::optional<Bytes> gpu(const Row& row) {
  return row.gpu;
}

bool is_growth(const std::optional<Trend>& trend) {
  return trend && trend->steady && trend->rise >= least_growth;
}

std::string size_of(double bytes) {
  return format_size(std::llround(bytes));
}

std::string pace_of(const Trend& trend, const Window& window) {
  if (window.by_epoch) return size_of(trend.rate) + " per epoch";
  if (std::abs(trend.rate) >= MiB) return size_of(trend.rate) + " per second";
  return size_of(trend.rate * 3600) + " per hour";
}

/// Growth that lies in one place, with all that is needed to judge and describe it.
struct Growth {
  const Window& window;
  Trend trend;
  Measure measure;
  std::string where;
  std::optional<Bytes> room;  // left under the limit, once the usual spike is allowed for
  std::string limit;
  bool may_be_drift = false;  // the allocator's slack, or noise, would look the same

  [[nodiscard]] double per_second() const {
    if (!window.by_epoch) return trend.rate;
    const auto epochs = static_cast<double>(window.rows.back().epoch - window.rows.front().epoch);
    return trend.rate * std::max(epochs, 1.0) / std::max(window.duration(), 1e-3);
  }
};

Severity judge(const Growth& growth, std::optional<Seconds> time_to_limit, Seconds age) {
  const auto level = static_cast<double>(growth.measure(growth.window.rows.back()).value_or(0));
  const double rise = growth.trend.rise;
  const bool large = growth.may_be_drift ? rise >= std::max(128.0 * MiB, 0.15 * level)
                                         : rise >= std::max(48.0 * MiB, 0.02 * level);
  const bool threatens = time_to_limit && *time_to_limit < 10 * age;
  return large || threatens ? Severity::problem : Severity::note;
}

Finding describe(const Growth& growth, const Account& account) {
  const Window& window = growth.window;
  Finding finding{.cause = "unexplained-growth",
                  .confidence = growth.may_be_drift ? Confidence::likely : Confidence::confirmed,
                  .bytes = std::llround(growth.trend.rise),
                  .bytes_per_second = std::llround(growth.per_second())};
  if (window.by_epoch) finding.bytes_per_epoch = std::llround(growth.trend.rate);
  finding.summary =
      fmt::format("Memory grows {}, in {}.", pace_of(growth.trend, window), growth.where);
  if (growth.room) {
    const auto room = static_cast<double>(std::max<Bytes>(*growth.room, 0));
    finding.time_to_limit = room / growth.per_second();
    const auto epochs =
        window.by_epoch ? fmt::format(" ({:.0f} more epochs)", room / growth.trend.rate) : "";
    finding.summary += fmt::format(" At that rate it would reach {} in about {}{}.", growth.limit,
                                   format_duration(*finding.time_to_limit), epochs);
  }
  finding.severity = judge(growth, finding.time_to_limit, account.duration());
  finding.evidence.push_back(
      fmt::format("It went from {} to {} over {}, with noise of {}.",
                  format_size(growth.measure(window.rows.front()).value_or(0)),
                  format_size(growth.measure(window.rows.back()).value_or(0)), window.describe(),
                  size_of(growth.trend.noise)));
  return finding;
}

/// How far the job's floor can rise before its recurring peaks touch the limit.
std::optional<Bytes> room_in_ram(const Account& account, const Window& window) {
  if (!account.last) return std::nullopt;
  const auto headroom = lesser(account.last->headroom, account.last->available);
  if (!headroom) return std::nullopt;
  Bytes recent_peak = 0;
  for (const auto& row : account.by_time.rows()) {
    if (row.time >= window.rows.back().time - (window.duration() / 4)) {
      recent_peak = std::max(recent_peak, row.peak);
    }
  }
  return *headroom + account.last->usage.total() - recent_peak;
}

std::optional<Finding> growth_in_ram(const Account& account, const Window& window) {
  const Trend whole = window.trend(total).value_or(Trend{});
  const Part& part = *std::ranges::max_element(parts, {}, [&](const Part& candidate) {
    return window.trend(candidate.measure).value_or(Trend{}).rise;
  });
  const Trend of_part = window.trend(part.measure).value_or(Trend{});
  // Noise elsewhere can hide a part's growth in the total, but memory that only moved is no growth.
  const bool part_grows = is_growth(of_part) && whole.rise >= of_part.rise / 2;
  if (!part_grows && !is_growth(whole)) return std::nullopt;
  const bool part_explains_it = of_part.rise >= 0.8 * whole.rise;
  const bool by_part = part_grows && (part_explains_it || !is_growth(whole));

  Growth growth{
      .window = window,
      .trend = by_part ? of_part : whole,
      .measure = by_part ? part.measure : total,
      .where = by_part || part_explains_it ? part.name
                                           : fmt::format("several places, most in {}", part.name),
      .room = room_in_ram(account, window),
      .limit = account.limit ? "the " + format_size(account.limit->bytes) + " limit" : "the limit",
  };
  const auto in_use = &part == parts.data() ? window.trend(heap_used) : std::nullopt;
  const bool is_in_use = in_use && in_use->rise >= growth.trend.rise / 2;
  if (window.is_brief() && !growth.trend.even) return std::nullopt;
  const bool is_straight =
      window.rows.size() >= 6 && growth.trend.even && growth.trend.rise >= 20 * growth.trend.noise;
  growth.may_be_drift = !is_in_use && (window.is_brief() || !is_straight);

  Finding finding = describe(growth, account);
  if (in_use) {
    finding.evidence.push_back(fmt::format("The bytes that malloc has in use there change by {}.",
                                           pace_of(*in_use, window)));
  }
  finding.remedy = part.experiment;
  return finding;
}

std::optional<Finding> growth_on_gpu(const Account& account, const Window& window) {
  const auto trend = window.trend(gpu);
  if (!trend || !is_growth(trend)) return std::nullopt;
  Growth growth{.window = window,
                .trend = *trend,
                .measure = gpu,
                .where = "GPU memory",
                .limit = "the card's size",
                .may_be_drift = true};  // torch's allocator keeps what it has once reserved
  for (const auto& [uuid, device] : account.gpus) {
    if (device.job && device.total && device.used) {
      growth.room = plus(growth.room, *device.total - *device.used);
    }
  }
  Finding finding = describe(growth, account);
  finding.remedy = "Look for device tensors that are kept from each step, such as losses.";
  return finding;
}

}  // namespace

std::vector<Finding> find_unexplained_growth(const Account& account, const Window& window) {
  const auto late = window.second_half();
  std::vector<Finding> findings;
  for (const auto detect : {growth_in_ram, growth_on_gpu}) {
    auto finding = detect(account, window);
    if (!finding && late) finding = detect(account, *late);
    if (finding) findings.push_back(std::move(*finding));
  }
  return findings;
}

}  // namespace lowtide
