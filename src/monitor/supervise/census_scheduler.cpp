#include "monitor/supervise/census_scheduler.h"

#include <fmt/format.h>

#include <algorithm>

#include "monitor/sampling/sample_totals.h"
#include "platform/clock.h"

namespace lowtide {
namespace {

constexpr double share_for_diagnosing = 0.0005;

}  // namespace

std::optional<CensusOrder> CensusScheduler::order_for(const ProbeMessage& message) {
  const bool is_being_rescued = journal_.summary().actions.alarm.has_value();
  if (is_being_rescued || (!message.moment && message.event != "mark")) return std::nullopt;
  const Members& members = sampler_.tree().members();
  const auto sender = members.find(message.pid);
  if (sender == members.end()) return std::nullopt;
  const Member& member = sender->second;
  Sample job{.usage = sampler_.usage()};
  add_up(members, job);
  return planner_.consider(
      message, {.now = journal_.now(),
                .anonymous = member.status.rss.anonymous + member.status.swap.value_or(0),
                .shared = job.usage.shared,
                .copied = job.copied.value_or(0),
                .workers = job.worker_count.value_or(0),
                .descriptors = member.descriptors.value_or(0),
                .epoch = sampler_.progress().place().epoch,
                .headroom = sampler_.surroundings().headroom_at(job.usage.total())});
}

void CensusScheduler::record(Pid pid, Holdings holdings) {
  const auto& probes = sampler_.progress().processes();
  const auto sender = probes.find(pid);
  if (sender == probes.end()) return;
  Census census{.time = journal_.now(),
                .pid = pid,
                .role = sender->second.role,
                .rank = sender->second.rank,
                .epoch = sampler_.progress().place().epoch,
                .holdings = std::move(holdings)};
  planner_.receive(census);
  if (const auto& fault = census.holdings.fault) {
    journal_.notice("a census failed, so a holder may go unnamed: " + *fault);
  } else {
    journal_.recorder().offer_census(census);
  }
}

void CensusScheduler::warn() {
  const Seconds now = journal_.now();
  if (now < next_look_ || journal_.summary().actions.alarm) return;
  const auto stopwatch = Stopwatch::cpu();
  planner_.forget_all_but([&](Pid pid) { return sampler_.tree().members().contains(pid); });
  const RunSummary& summary = journal_.summary();
  for (const Finding& finding : warner_.look(summary, diagnose_last_attempt(summary))) {
    journal_.say(
        fmt::format("warning ({}): {} {}", finding.cause, finding.summary, finding.remedy));
  }
  next_look_ =
      now + std::max(2 * Recorder::heartbeat(now), stopwatch.elapsed() / share_for_diagnosing);
}

}  // namespace lowtide
