#include "monitor/summary/censuses.h"

#include <algorithm>
#include <tuple>

#include "monitor/summary/activity.h"
#include "monitor/summary/series.h"

namespace lowtide {
namespace {

constexpr std::size_t max_step_censuses = 16;
constexpr std::ptrdiff_t max_censuses_per_phase = 4;
constexpr std::size_t max_peak_censuses = 8;
constexpr std::size_t max_heights = 64;
constexpr std::size_t max_histories = 24;

/// Makes room by dropping the history that is least likely to be needed.
CensusHistory& history_in(std::map<Pid, CensusHistory>& histories, Pid pid) {
  if (histories.size() >= max_histories && !histories.contains(pid)) {
    histories.erase(std::ranges::min_element(histories, {}, [](const auto& entry) {
      const CensusHistory& history = entry.second;
      const Census* last = history.latest();
      return std::tuple(history.has_steps, !history.at_steps.empty(), last ? last->time : 0);
    }));
  }
  return histories[pid];
}

std::string own_lines(const Height& height) {
  std::string lines;
  for (const StackFrame& frame : height.stack) {
    if (!frame.library) lines += frame.line;
  }
  return lines;
}

void add_to_series(CensusHistory& history, const Census& census) {
  auto& censuses = history.at_steps;
  const auto is_step = [](const Census& one) { return one.holdings.moment == "step"; };
  // In a job with no steps, a "step" census is the end of an epoch, and a series needs two of
  // those.
  const bool steps_begin = !history.has_steps && is_step(census) &&
                           (census.holdings.steps > 0 || std::ranges::any_of(censuses, is_step));
  if (steps_begin) std::erase_if(censuses, std::not_fn(is_step));
  history.has_steps = history.has_steps || steps_begin || census.holdings.moment == "batch";
  censuses.push_back(census);
  // The first census stays: it shows what was there when training began.
  if (censuses.size() > max_step_censuses) censuses.erase(censuses.begin() + 1);
}

void add_to(CensusHistory& history, const Census& census) {
  const std::string& moment = census.holdings.moment;
  const bool is_stepless = !history.has_steps && census.holdings.steps == 0;
  const bool is_comparable =
      moment == "validation" || (moment == "peak" && !is_one_off_copy(census.holdings.stack));
  if (moment == "step" || moment == "batch" || (is_stepless && is_comparable)) {
    add_to_series(history, census);
  }
  if (interrupts_training(moment)) {
    auto& censuses = history.in_phases;
    const auto is_same_phase = [&](const Census& other) { return other.holdings.moment == moment; };
    if (std::ranges::count_if(censuses, is_same_phase) >= max_censuses_per_phase) {
      censuses.erase(std::ranges::find_if(censuses, is_same_phase));
    }
    censuses.push_back(census);
  } else if (moment == "peak" || moment == "failure") {
    auto& censuses = history.at_peaks;
    if (censuses.size() >= max_peak_censuses) censuses.erase(censuses.begin());
    censuses.push_back(census);
  }
}

}  // namespace

const Census* CensusHistory::step_before(const Census& census) const {
  if (!has_steps) return nullptr;
  const auto later = std::ranges::lower_bound(at_steps, census.time, {}, &Census::time);
  return later == at_steps.begin() ? nullptr : &*std::prev(later);
}

const Census* CensusHistory::latest(Seconds until) const {
  const Census* last = nullptr;
  for (const auto* censuses : {&at_steps, &in_phases, &at_peaks}) {
    for (const Census& census : *censuses) {
      if (census.time <= until && (last == nullptr || census.time >= last->time)) last = &census;
    }
  }
  return last;
}

void Censuses::add(const Census& census) {
  add_to(history_in(census.role == Role::worker ? workers_ : trainers_, census.pid), census);
}

void Censuses::add(const Height& height) {
  if (heights_.size() >= max_histories && !heights_.contains(height.pid)) {
    heights_.erase(std::ranges::min_element(
        heights_, {}, [](const auto& entry) { return entry.second.back().level; }));
  }
  auto& heights = heights_[height.pid];
  const auto is_same_place = [&](const Height& other) {
    return other.steps == height.steps && other.importing == height.importing &&
           own_lines(other) == own_lines(height);
  };
  // Of several heights in a row at one place, only the first and the last are kept.
  if (heights.size() >= 2 && std::all_of(heights.end() - 2, heights.end(), is_same_place)) {
    heights.pop_back();
  }
  if (heights.size() >= max_heights) heights.erase(heights.begin());
  heights.push_back(height);
}

void Censuses::restart_series(Pid pid) {
  const auto found = trainers_.find(pid);
  if (found != trainers_.end() && !found->second.has_steps) found->second.at_steps.clear();
}

std::vector<HolderRef> Censuses::holders(std::string_view moment) const {
  std::vector<HolderRef> all;
  for (const auto& [pid, history] : trainers_) {
    for (const auto* censuses : {&history.at_steps, &history.in_phases}) {
      for (const Census& census : *censuses) {
        const bool is_wanted =
            censuses == &history.at_steps ? moment == "step" : moment == census.holdings.moment;
        if (!moment.empty() && !is_wanted) continue;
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
