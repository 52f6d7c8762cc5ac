#include "monitor/summary/censuses.h"

#include <algorithm>

#include "monitor/summary/series.h"

namespace lowtide {
namespace {

constexpr std::size_t max_step_censuses = 16;
constexpr std::ptrdiff_t max_censuses_per_phase = 4;
constexpr std::size_t max_histories = 24;

Seconds last_time(const CensusHistory& history) {
  return std::max(history.at_steps.empty() ? 0 : history.at_steps.back().time,
                  history.in_phases.empty() ? 0 : history.in_phases.back().time);
}

void add_to(CensusHistory& history, const Census& census) {
  const std::string& moment = census.holdings.moment;
  if (moment == "step" || moment == "batch") {
    auto& censuses = history.at_steps;
    censuses.push_back(census);
    // The first census stays: it shows what was there when training began.
    if (censuses.size() > max_step_censuses) censuses.erase(censuses.begin() + 1);
  } else if (interrupts_training(moment)) {
    auto& censuses = history.in_phases;
    const auto is_same_phase = [&](const Census& other) { return other.holdings.moment == moment; };
    if (std::ranges::count_if(censuses, is_same_phase) >= max_censuses_per_phase) {
      censuses.erase(std::ranges::find_if(censuses, is_same_phase));
    }
    censuses.push_back(census);
  }
}

}  // namespace

const Census* CensusHistory::step_before(const Census& census) const {
  const auto later = std::ranges::lower_bound(at_steps, census.time, {}, &Census::time);
  return later == at_steps.begin() ? nullptr : &*std::prev(later);
}

void Censuses::add(const Census& census) {
  auto& histories = census.role == Role::worker ? workers_ : trainers_;
  if (histories.size() >= max_histories && !histories.contains(census.pid)) {
    histories.erase(std::ranges::min_element(
        histories, {}, [](const auto& entry) { return last_time(entry.second); }));
  }
  add_to(histories[census.pid], census);
}

std::vector<HolderRef> Censuses::holders(std::string_view moment) const {
  std::vector<HolderRef> all;
  for (const auto& [pid, history] : trainers_) {
    for (const auto* censuses : {&history.at_steps, &history.in_phases}) {
      for (const Census& census : *censuses) {
        if (!moment.empty() && census.holdings.moment != moment) continue;
        for (const Holder& holder : census.holdings.holders) {
          all.push_back({&holder, &census, &history});
        }
      }
    }
  }
  return all;
}

std::int64_t value_in(const Census* census, const Holder& holder, const HolderMetric& metric) {
  if (census == nullptr) return 0;
  std::int64_t total = 0;
  for (const Holder& other : census->holdings.holders) {
    if (other.path == holder.path && (holder.path || other.kind == holder.kind)) {
      total = std::min(total + metric(other), max_bytes);
    }
  }
  return total;
}

}  // namespace lowtide
