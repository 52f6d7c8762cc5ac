#include "monitor/supervise/census_scheduler.h"

#include "monitor/sampling/sample_totals.h"

namespace lowtide {

std::optional<CensusRequest> CensusScheduler::request_for(const ProbeMessage& message) {
  if (!CensusPlanner::is_relevant(message, run_log_.summary())) return std::nullopt;
  const TrackedProcesses& processes = sampler_.tree().processes();
  const auto found = processes.find(message.pid);
  if (found == processes.end()) return std::nullopt;
  const TrackedProcess& sender = found->second;
  Sample job{.usage = sampler_.usage()};
  add_process_totals(processes, job);
  return planner_.consider(
      message, {.now = run_log_.now(),
                .anonymous = sender.memory.rss.anonymous + sender.memory.swap.value_or(0),
                .shared = job.usage.shared,
                .copied = job.copied.value_or(0),
                .workers = job.worker_count.value_or(0),
                .descriptors = sender.descriptors.value_or(0),
                .epoch = sampler_.progress().place().epoch,
                .headroom = sampler_.limits_and_gpus().headroom_at(job.usage.total())});
}

void CensusScheduler::record(Pid pid, Holdings holdings) {
  const auto& probes = sampler_.progress().probes();
  const auto sender = probes.find(pid);
  if (sender == probes.end()) return;
  Census census{.time = run_log_.now(),
                .pid = pid,
                .role = sender->second.role,
                .rank = sender->second.rank,
                .epoch = sampler_.progress().place().epoch,
                .holdings = std::move(holdings)};
  planner_.receive(census);
  if (const auto& fault = census.holdings.fault) {
    run_log_.notice("a census failed, so a holder may go unnamed: " + *fault);
  } else {
    run_log_.recorder().offer_census(census);
  }
}

void CensusScheduler::forget_exited_processes() {
  planner_.forget_all_but([&](Pid pid) { return sampler_.tree().processes().contains(pid); });
}

}  // namespace lowtide
