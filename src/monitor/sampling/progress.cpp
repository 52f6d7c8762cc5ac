#include "monitor/sampling/progress.h"

#include <algorithm>
#include <tuple>

namespace lowtide {
namespace {

constexpr std::size_t most_phase_names = 64;
constexpr std::int64_t largest_count = max_bytes;  // that a recording can hold

bool has_room_for(const std::string& name, const Counts& counts) {
  return counts.size() < most_phase_names || counts.contains(name);
}

std::int64_t epochs_in(const Counts& counts) {
  const auto found = counts.find("epoch");
  return found == counts.end() ? 0 : found->second;
}

}  // namespace

void Progress::Tally::add(const ProbeMessage& message) {
  steps = std::min(steps + message.steps, largest_count);
  for (const auto& [name, count] : message.counts) {
    if (!has_room_for(name, counts)) continue;
    counts[name] = std::min(counts[name] + count, largest_count);
  }
}

void Progress::update(const ProbeMessage& message) {
  if (message.event == "start") retire(message.pid);  // exec keeps the pid
  live_[message.pid] = message;
  if (message.role == Role::trainer) has_known_a_trainer_ = true;
  if (message.steps > 0) has_known_a_step_ = true;
  elect_lead();
}

void Progress::retire(Pid pid) {
  if (const auto gone = live_.extract(pid)) {
    retired_[gone.mapped().rank.value_or(0)].add(gone.mapped());
    elect_lead();
  }
}

const ProbeMessage* Progress::lead() const {
  return live_.empty() ? nullptr : &live_.at(lead_);
}

void Progress::elect_lead() {
  const auto best = std::ranges::max_element(live_, {}, [](const auto& entry) {
    const ProbeMessage& message = entry.second;
    return std::tuple(message.role == Role::trainer && message.event != "exit",
                      -message.rank.value_or(0), message.phase.has_value(), message.time);
  });
  if (best != live_.end()) lead_ = best->first;
}

Place Progress::place() const {
  const ProbeMessage* leader = lead();
  if (leader == nullptr || (leader->role != Role::trainer && !leader->phase)) {
    return {.epoch = epochs_in(counts())};
  }
  // The leader's own rank, not the furthest: another rank may have begun the next epoch already.
  const auto epochs = epochs_beside(*leader) + epochs_in(leader->counts);
  return {.phase = leader->phase, .epoch = epochs + std::int64_t{leader->epoch_opening}};
}

std::int64_t Progress::epochs_beside(const ProbeMessage& message) const {
  const auto rank = message.rank.value_or(0);
  std::int64_t epochs = retired_.contains(rank) ? epochs_in(retired_.at(rank).counts) : 0;
  for (const auto& [pid, other] : live_) {
    if (other.rank.value_or(0) != rank) continue;
    epochs = std::min(epochs + epochs_in(other.counts), largest_count);
  }
  return epochs - epochs_in(message.counts);
}

std::optional<Bytes> Progress::sum(std::optional<Bytes> ProbeMessage::* figure) const {
  std::optional<Bytes> total;
  for (const auto& [pid, message] : live_) {
    if (message.role == Role::trainer) total = plus(total, message.*figure);
    total = std::min(total, {max_bytes});
  }
  return total;
}

bool Progress::any(bool ProbeMessage::* flag) const {
  return std::ranges::any_of(live_, [&](const auto& entry) { return entry.second.*flag; });
}

Progress::Tally Progress::merged() const {
  auto ranks = retired_;
  for (const auto& [pid, message] : live_) ranks[message.rank.value_or(0)].add(message);
  Tally most{.counts = {{"epoch", 0}, {"validation", 0}, {"save", 0}, {"load", 0}}};
  for (const auto& [rank, tally] : ranks) {
    most.steps = std::max(most.steps, tally.steps);
    for (const auto& [name, count] : tally.counts) {
      if (has_room_for(name, most.counts)) most.counts[name] = std::max(most.counts[name], count);
    }
  }
  return most;
}

}  // namespace lowtide
