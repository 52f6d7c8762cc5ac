#include "monitor/summary/censuses.h"

#include <algorithm>

#include "monitor/summary/phases.h"

namespace lowtide {
namespace {

constexpr std::size_t most_steady = 16;
constexpr std::ptrdiff_t most_of_a_moment = 4;
constexpr std::size_t most_histories = 24;

Seconds last_time(const CensusHistory& history) {
  return std::max(history.steady.empty() ? 0 : history.steady.back().time,
                  history.passing.empty() ? 0 : history.passing.back().time);
}

void add_to(CensusHistory& history, const Census& census) {
  const std::string& moment = census.holdings.moment;
  if (moment == "step" || moment == "batch") {
    history.steady.push_back(census);
    // The first stays: it shows what was there when training began.
    if (history.steady.size() > most_steady) history.steady.erase(history.steady.begin() + 1);
  } else if (is_passing(moment)) {
    auto& passing = history.passing;
    const auto is_alike = [&](const Census& other) { return other.holdings.moment == moment; };
    if (std::ranges::count_if(passing, is_alike) >= most_of_a_moment) {
      passing.erase(std::ranges::find_if(passing, is_alike));
    }
    passing.push_back(census);
  }
}

}  // namespace

const Census* CensusHistory::before(const Census& census) const {
  const auto later = std::ranges::lower_bound(steady, census.time, {}, &Census::time);
  return later == steady.begin() ? nullptr : &*std::prev(later);
}

void Censuses::add(const Census& census) {
  auto& histories = census.role == Role::worker ? workers_ : trainers_;
  if (histories.size() >= most_histories && !histories.contains(census.pid)) {
    histories.erase(std::ranges::min_element(
        histories, {}, [](const auto& entry) { return last_time(entry.second); }));
  }
  add_to(histories[census.pid], census);
}

std::vector<Sighting> Censuses::sightings(std::string_view moment) const {
  std::vector<Sighting> all;
  for (const auto& [pid, history] : trainers_) {
    for (const auto* censuses : {&history.steady, &history.passing}) {
      for (const Census& census : *censuses) {
        if (!moment.empty() && census.holdings.moment != moment) continue;
        for (const Holder& holder : census.holdings.holders)
          all.push_back({&holder, &census, &history});
      }
    }
  }
  return all;
}

}  // namespace lowtide
