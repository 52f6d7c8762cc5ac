#include "monitor/sampling/page_scan_planner.h"

#include <algorithm>
#include <cstdlib>

#include "monitor/sampling/process_tree.h"

namespace lowtide {
namespace {

constexpr Seconds min_scan_interval = 0.5;
constexpr Seconds scan_interval_at_epoch_ends = 2;
constexpr Seconds max_scan_interval = 30;
constexpr Seconds reserved_for_epoch_ends = 1;  // of the corrective budget
constexpr double cpu_share_per_fork = 0.0001;   // of one core, for `many_forks` scans

Bytes tolerance(Bytes estimate) {
  return std::max(16 * MiB, estimate / 100);
}

}  // namespace

/// Copy-on-write changes no process's RSS, but it does change the machine's anonymous memory.
Bytes PageScanPlanner::drift(const Inputs& inputs) const {
  if (!inputs.on_machine || !outside_job_) return 0;
  const Bytes gap = std::abs(*inputs.on_machine - inputs.estimate - *outside_job_);
  // What a new fork shares is a guess. Once it has been scanned, only the uncertain part of the
  // estimate can be wrong, and any larger gap comes from other jobs.
  const bool has_new_fork = inputs.last_fork && inputs.last_fork >= last_valid_scan_start_;
  return has_new_fork ? gap : std::min(gap, inputs.uncertain);
}

bool PageScanPlanner::has_drifted(const Inputs& inputs) const {
  return drift(inputs) > tolerance(inputs.estimate) * (inputs.at_epoch_end ? 1 : 3);
}

/// One scan of hundreds of forks costs more than the corrective budget ever holds, yet such jobs
/// copy the most pages. So they get a budget that grows with the number of processes.
bool PageScanPlanner::is_many_forks_scan_due(const Inputs& inputs, Seconds cost) const {
  const bool has_stopped_forking = inputs.now >= inputs.last_fork.value_or(0) + cost;
  return inputs.process_count > max_small_job_processes && has_stopped_forking &&
         inputs.now >= next_many_forks_scan_ && drift(inputs) > 4 * tolerance(inputs.estimate);
}

bool PageScanPlanner::should_scan(const Inputs& inputs) {
  const Seconds now = inputs.now;
  scan_start_ = now;
  outside_job_at_scan_start_.reset();
  if (inputs.on_machine) outside_job_at_scan_start_ = *inputs.on_machine - inputs.estimate;
  if (!outside_job_) outside_job_ = outside_job_at_scan_start_;

  const Seconds cost = cost_per_byte_ * static_cast<double>(inputs.rss);
  const Seconds since_scan = now - last_scan_end_.value_or(0);
  // Most copying comes soon after a fork, so a recent fork shortens the backoff.
  const Seconds max_backoff = inputs.last_fork ? (now - *inputs.last_fork) / 4 : backoff_;
  const Seconds pause = std::max(std::min(backoff_, max_backoff), inputs.at_epoch_end ? 0 : 0.25);
  // A scan can stall the job, so small corrections get only a small part of the job's time.
  const bool is_worth_it =
      drift(inputs) > 4 * tolerance(inputs.estimate) || since_scan >= 50 * cost;
  kind_ = Kind::routine;
  if (has_drifted(inputs) && is_worth_it && since_scan >= pause) {
    if (corrective_budget_.allows(cost + (inputs.at_epoch_end ? 0 : reserved_for_epoch_ends),
                                  now)) {
      kind_ = Kind::corrective;
    } else if (is_many_forks_scan_due(inputs, cost)) {
      kind_ = Kind::many_forks;
    }
  }
  if (kind_ != Kind::routine) return true;

  // A young job changes fast and may soon be over, so the interval starts short and doubles.
  const Seconds interval =
      std::clamp(last_scan_end_.value_or(0), min_scan_interval,
                 inputs.at_epoch_end ? scan_interval_at_epoch_ends : max_scan_interval);
  const bool is_due = since_scan >= interval || (inputs.at_epoch_end && !last_scan_end_);
  return is_due && routine_budget_.allows(cost, now);
}

void PageScanPlanner::on_scan_finished(const Inputs& inputs, Seconds cost,
                                       std::optional<Bytes> correction) {
  const bool was_needed = correction && std::abs(*correction) > tolerance(inputs.estimate) / 2;
  if (kind_ == Kind::many_forks) {
    const auto count = std::max(inputs.process_count, max_small_job_processes);
    const double cpu_share = cpu_share_per_fork * static_cast<double>(count);
    next_many_forks_scan_ = inputs.now + (cost / cpu_share * (correction && !was_needed ? 4 : 1));
  } else {
    (kind_ == Kind::corrective ? corrective_budget_ : routine_budget_).spend(cost, inputs.now);
  }
  last_scan_end_ = inputs.now;
  if (!correction) return;  // the scan was cut short, so its cost predicts nothing either
  last_valid_scan_start_ = scan_start_;
  if (inputs.rss > 256 * MiB) cost_per_byte_ = cost / static_cast<double>(inputs.rss);
  // Use the figure from the start: the scan may miss pages that were copied while it ran, and
  // those must show as drift.
  if (outside_job_at_scan_start_) outside_job_ = *outside_job_at_scan_start_ - *correction;
  if (kind_ != Kind::routine) {
    backoff_ = was_needed ? 0 : std::clamp(2 * backoff_, min_scan_interval, max_scan_interval);
  }
}

}  // namespace lowtide
