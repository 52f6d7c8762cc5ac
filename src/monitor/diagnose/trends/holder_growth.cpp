#include "monitor/diagnose/trends/holder_growth.h"

#include <algorithm>
#include <utility>

namespace lowtide {
namespace {

struct Count {
  const Census* census = nullptr;
  std::int64_t value = 0;
};

/// The figure in each census that would have seen the holder, from the last one before `since`.
std::vector<Count> counts_of(const CensusHistory& history, const Holder& holder, Figure figure,
                             Seconds since) {
  std::vector<Count> counts;
  for (const Census& census : history.steady) {
    const std::int64_t value = figure_in(&census, holder, figure);
    const bool may_have_missed_it = value == 0 && census.holdings.cut_short;
    if ((census.holdings.deep || !holder.deep) && !may_have_missed_it) {
      counts.push_back({&census, value});
    }
  }
  while (counts.size() > 3 && counts[1].census->time <= since) counts.erase(counts.begin());
  return counts;
}

void note_pace(HolderGrowth& gain, const Count& from, const Count& to) {
  const auto added = static_cast<double>(to.value - from.value);
  const auto steps = static_cast<double>(to.census->holdings.steps - from.census->holdings.steps);
  const auto epochs = static_cast<double>(to.census->epoch - from.census->epoch);
  const Seconds seconds = to.census->time - to.census->holdings.seconds - from.census->time;
  if (steps > 0) gain.per_step = std::max(gain.per_step, added / steps);
  if (epochs > 0) gain.per_epoch = std::max(gain.per_epoch, added / epochs);
  if (seconds > 0) gain.per_second = std::max(gain.per_second, added / seconds);
}

std::optional<HolderGrowth> gain_of(const Holder& holder, const Census& seen_in,
                                    const std::vector<Count>& counts) {
  const auto top = std::ranges::max_element(counts, {}, &Count::value);
  if (top == counts.end() || top->census != &seen_in) return std::nullopt;
  const std::int64_t amount = top->value - counts.front().value;
  int rises = 0;
  for (auto at = counts.begin(); at != top; ++at) {
    rises += std::next(at)->value - at->value > amount / 50 ? 1 : 0;
  }
  const bool is_scarce = holder.deep && counts.size() == 2;  // deep censuses are dear
  if (amount <= 0 || rises < (is_scarce ? 1 : 2)) return std::nullopt;

  const Count& middle = counts[(counts.size() - 1) / 2];
  HolderGrowth gain{.holder = &holder,
                    .first = counts.front().census,
                    .top = top->census,
                    .amount = amount,
                    .lasts = counts.back().value - middle.value >= amount / 6};
  note_pace(gain, counts.front(), counts.back());
  note_pace(gain, middle, counts.back());  // it may have started late
  return gain;
}

}  // namespace

double HolderGrowth::over(const Window& window) const {
  const auto steps = window.rows.back().steps - window.rows.front().steps;
  if (steps > 0 && per_step > 0) return per_step * static_cast<double>(steps);
  const auto epochs = window.rows.back().epoch - window.rows.front().epoch;
  if (window.by_epoch && per_epoch > 0) return per_epoch * static_cast<double>(epochs);
  return per_second * window.duration();
}

std::vector<HolderGrowth> find_gains(const std::map<Pid, CensusHistory>& histories, Figure figure,
                                     Seconds since) {
  std::vector<HolderGrowth> gains;
  for (const auto& [pid, history] : histories) {
    if (history.steady.empty() || history.steady.back().time < since) continue;
    for (const Census& census : history.steady) {
      for (const Holder& holder : census.holdings.holders) {
        if (figure(holder) == 0) continue;
        const auto gain = gain_of(holder, census, counts_of(history, holder, figure, since));
        const bool is_repeated = !holder.path && !gains.empty() && gains.back().top == &census &&
                                 !gains.back().holder->path;
        if (gain && !is_repeated) gains.push_back(*gain);
      }
    }
  }
  std::ranges::sort(gains, {}, [](const HolderGrowth& gain) {
    return std::pair(!gain.holder->path, -gain.amount);
  });
  return gains;
}

}  // namespace lowtide
