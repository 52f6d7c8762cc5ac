#include "monitor/sampling/progress.h"

#include <algorithm>
#include <tuple>

namespace lowtide {
namespace {

constexpr std::size_t max_phase_names = 64;
constexpr std::int64_t max_count = max_bytes;  // the most that a recording can hold

bool has_room_for(const std::string& name, const Counts& counts) {
  return counts.size() < max_phase_names || counts.contains(name);
}

std::int64_t epochs_in(const Counts& counts) {
  const auto found = counts.find("epoch");
  return found == counts.end() ? 0 : found->second;
}

}  // namespace

void JobProgress::Totals::add(const ProbeMessage& message) {
  steps = std::min(steps + message.steps, max_count);
  for (const auto& [name, count] : message.counts) {
    if (!has_room_for(name, counts)) continue;
    counts[name] = std::min(counts[name] + count, max_count);
  }
}

void JobProgress::update(const ProbeMessage& message) {
  if (message.event == "start") remove(message.pid);  // exec keeps the pid
  probes_[message.pid] = message;
  if (message.role == Role::trainer) has_seen_trainer_ = true;
  if (message.steps > 0) has_seen_step_ = true;
  elect_leader();
}

void JobProgress::remove(Pid pid) {
  if (const auto exited = probes_.extract(pid)) {
    exited_by_rank_[exited.mapped().rank.value_or(0)].add(exited.mapped());
    elect_leader();
  }
}

const ProbeMessage* JobProgress::message_of(Pid pid) const {
  const auto found = probes_.find(pid);
  return found == probes_.end() ? nullptr : &found->second;
}

void JobProgress::elect_leader() {
  const auto best = std::ranges::max_element(probes_, {}, [](const auto& entry) {
    const ProbeMessage& message = entry.second;
    return std::tuple(message.role == Role::trainer && message.event != "exit",
                      -message.rank.value_or(0), message.phase.has_value(), message.time);
  });
  if (best != probes_.end()) leader_ = best->first;
}

Place JobProgress::place() const {
  const ProbeMessage* lead = leader();
  if (lead == nullptr || (lead->role != Role::trainer && !lead->phase)) {
    return {.epoch = epochs_in(counts())};
  }
  // The leader's own rank, not the furthest: another rank may have begun the next epoch already.
  const auto epochs = epochs_of_same_rank(*lead) + epochs_in(lead->counts);
  return {.phase = lead->phase, .epoch = epochs + std::int64_t{lead->epoch_opening}};
}

std::int64_t JobProgress::epochs_of_same_rank(const ProbeMessage& message) const {
  const auto rank = message.rank.value_or(0);
  std::int64_t epochs =
      exited_by_rank_.contains(rank) ? epochs_in(exited_by_rank_.at(rank).counts) : 0;
  for (const auto& [pid, other] : probes_) {
    if (other.rank.value_or(0) != rank) continue;
    epochs = std::min(epochs + epochs_in(other.counts), max_count);
  }
  return epochs - epochs_in(message.counts);
}

std::optional<Bytes> JobProgress::sum(std::optional<Bytes> ProbeMessage::* figure) const {
  std::optional<Bytes> total;
  for (const auto& [pid, message] : probes_) {
    const Role counted = has_seen_trainer_ ? Role::trainer : Role::other;
    if (message.role == counted) total = sum_known(total, message.*figure);
    total = std::min(total, {max_bytes});
  }
  return total;
}

std::optional<Bytes> JobProgress::gpu_reserved() const {
  std::optional<Bytes> total;
  for (const auto& [pid, message] : probes_) {
    if (message.event == "exit") continue;
    total = std::min(sum_known(total, message.gpu_reserved), {max_bytes});
  }
  return total;
}

std::optional<Bytes> JobProgress::gpu_peak_with(const ProbeMessage& message) const {
  const auto peak =
      message.gpu_recent_reserved ? message.gpu_recent_reserved : message.gpu_peak_reserved;
  if (!peak) return std::nullopt;
  const Bytes own = message.event == "exit" ? 0 : message.gpu_reserved.value_or(0);
  return std::min(gpu_reserved().value_or(0) - own + *peak, max_bytes);
}

bool JobProgress::any(bool ProbeMessage::* flag) const {
  return std::ranges::any_of(probes_, [&](const auto& entry) { return entry.second.*flag; });
}

JobProgress::Totals JobProgress::max_over_ranks() const {
  auto ranks = exited_by_rank_;
  for (const auto& [pid, message] : probes_) ranks[message.rank.value_or(0)].add(message);
  Totals furthest{.counts = {{"epoch", 0}, {"validation", 0}, {"save", 0}, {"load", 0}}};
  for (const auto& [rank, totals] : ranks) {
    furthest.steps = std::max(furthest.steps, totals.steps);
    for (const auto& [name, count] : totals.counts) {
      if (!has_room_for(name, furthest.counts)) continue;
      furthest.counts[name] = std::max(furthest.counts[name], count);
    }
  }
  return furthest;
}

}  // namespace lowtide
