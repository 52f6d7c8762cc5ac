#include "monitor/diagnose/gpu/findings.h"

#include <algorithm>

#include "monitor/summary/outcome.h"

namespace lowtide {
namespace {

constexpr std::int64_t max_skipped_batches = 2;  // at the end of a job that otherwise trained
constexpr std::int64_t min_steps_for_growth = 20;
constexpr std::int64_t min_kept_graphs = 8;

/// Whether the job caught the error and did its work all the same.
bool has_recovered(const GpuFailure& failure, const RunSummary& summary) {
  const Ending& ending = summary.ending;
  const bool ended_work = ending.outcome == Outcome::gpu_oom || failure.ended_cell;
  if (ended_work && failure.steps_after == 0) return false;
  const GpuAccount& account = failure.account;
  const bool is_training = !account.optimizers.empty() && interruption_of(account).empty();
  if (is_training && failure.since_step > max_skipped_batches) return false;
  if (failure.is_step_counted() && failure.count > max_skipped_batches &&
      failure.count >= account.steps + failure.steps_after) {
    return false;
  }
  if (failure.steps_after > 0) return true;
  if (failure.is_uncaught) return !has_failed(ending) || summary.last_step > account.time;
  return !has_failed(ending) && (!is_training || account.steps > 1);
}

Finding finding_of(const GpuSuspect& suspect, const std::shared_ptr<const GpuMemory>& memory,
                   Severity severity) {
  const GpuAccount& account = memory->account;
  return {.cause = suspect.cause,
          .severity = severity,
          .confidence = suspect.is_certain ? Confidence::confirmed : Confidence::likely,
          .bytes = suspect.bytes,
          .holder = suspect.holder,
          .location = suspect.location,
          .on_gpu = true,
          .device = account.device,
          .from = account.time,
          .to = account.time,
          .evidence = evidence::InGpuAccount{suspect.cause, suspect, memory}};
}

std::vector<Finding> findings_at_failure(const GpuFailure& failure, const RunSummary& summary) {
  const auto memory = GpuMemory::of(failure.account, summary);
  const GpuVerdict verdict = GpuVerdict::of(*memory, summary);
  const bool went_on = has_recovered(failure, summary);
  std::vector<Finding> findings;
  findings.reserve(verdict.causes.size() + verdict.others.size());
  for (const GpuSuspect& cause : verdict.causes) {
    findings.push_back(finding_of(cause, memory, went_on ? Severity::note : Severity::problem));
  }
  findings.front().is_main_cause = true;
  if (findings.front().cause == Cause::step_spike) {  // the line that pads, if the probe found it
    for (const SeenInput& seen : summary.large_inputs.all()) {
      if (seen.input.line && seen.input.shape == failure.account.step.input_shape) {
        findings.front().location = seen.input.line;
      }
    }
  }
  // A live job that has taken no step since may be on its way out.
  const Outcome outcome = summary.ending.outcome;
  const bool is_undecided =
      failure.steps_after == 0 && (outcome == Outcome::running || outcome == Outcome::lost);
  if (went_on) findings.front().survived_ooms = is_undecided ? 0 : failure.count;
  for (const GpuSuspect& other : verdict.others) {
    findings.push_back(finding_of(other, memory, Severity::note));
  }
  if (summary.gpu.failed_process_count() == 1) {
    for (Finding& finding : findings) finding.rank = failure.account.rank;
  }
  return findings;
}

/// Nothing if the suspect is not worth a finding. A job that fits has a problem only if a mistake
/// raises its peak.
std::optional<Severity> severity_at_peak(const GpuSuspect& suspect, const GpuAccount& account,
                                         const RunSummary& summary) {
  if (suspect.bytes < 64 * MiB) return std::nullopt;
  if (suspect.cause == Cause::idle_weights) return Severity::note;
  if (suspect.pattern == GpuPattern::reloaded_models) return Severity::problem;
  if (suspect.pattern == GpuPattern::kept_graphs && suspect.owner) {
    if (suspect.owner->items >= min_kept_graphs) return Severity::problem;
  }
  const GpuAccount* training = training_account(summary, account.device);
  const bool is_above_training =
      training != nullptr && account.allocated > training->allocated + (training->allocated / 20);
  if (suspect.cause == Cause::validation_spike && is_above_training) return Severity::problem;
  return std::nullopt;
}

void add_findings_at_peaks(std::vector<Finding>& findings, const RunSummary& summary) {
  for (const GpuAccount& account : summary.gpu.peak_accounts()) {
    const auto memory = GpuMemory::of(account, summary);
    for (const GpuSuspect& suspect : find_suspects(*memory, summary)) {
      const auto severity = severity_at_peak(suspect, account, summary);
      if (!severity) continue;
      const auto same = std::ranges::find(findings, suspect.cause, &Finding::cause);
      if (same == findings.end()) {
        findings.push_back(finding_of(suspect, memory, *severity));
      } else {
        same->severity = std::min(same->severity, *severity);
      }
    }
  }
}

/// A census and an account spell the start of a holder's path differently.
bool have_same_last_name(const std::optional<std::string>& a, const std::optional<std::string>& b) {
  return a && b && a->substr(a->rfind('.') + 1) == b->substr(b->rfind('.') + 1);
}

bool is_kept_memory(Cause cause) {
  return cause == Cause::retained_graph || cause == Cause::retained_objects ||
         cause == Cause::uncollected_cycles;
}

bool is_about_same_memory(const Finding& older, const Finding& accounted) {
  const bool has_same_holder = have_same_last_name(older.holder, accounted.holder);
  // A census cannot tell on which device a graph's tensors are.
  if (!older.on_gpu) return has_same_holder && older.seen && graph_count(older.seen->holder) > 0;
  if (has_same_holder) return true;
  const bool grows = older.cause == Cause::gpu_growth || older.cause == Cause::unexplained_growth;
  return older.cause == accounted.cause || (grows && is_kept_memory(accounted.cause));
}

/// Only a trend can give a rate, so a finding from an account takes that over.
void absorb(Finding& accounted, const Finding& older) {
  if (older.growth && older.on_gpu && is_kept_memory(accounted.cause)) {
    accounted.growth = older.growth;
    accounted.bytes_per_epoch = older.bytes_per_epoch;
    accounted.bytes_per_second = older.bytes_per_second;
    if (accounted.is_main_cause) accounted.growth->forecast.reset();
    if (!accounted.is_main_cause) accounted.time_to_limit = older.time_to_limit;
  }
}

/// A job that tries ever larger batches, or empties torch's cache after an OOM, seems to grow.
bool is_false_growth(const Finding& finding, const GpuAccount& at_failure) {
  if (!finding.on_gpu || !(finding.growth || finding.census_growth)) return false;
  if (finding.cause == Cause::unexplained_growth) return true;
  const bool saw_the_growth = at_failure.time >= (finding.from + finding.to) / 2;
  return saw_the_growth && GpuNeeds::of(at_failure, false).other_resident < finding.bytes / 2;
}

/// A long validation that gathers its outputs also shows as steady growth.
bool is_rise_in_validation(const Finding& finding, const Finding& main_cause) {
  return finding.cause == Cause::gpu_growth && main_cause.cause == Cause::validation_spike &&
         !finding.holder && main_cause.bytes >= finding.bytes / 4 * 3;
}

/// A job that fails within its first steps has spent its run importing and loading, which makes RAM
/// and the file cache rise.
bool is_start_up_cost(const Finding& finding, const GpuAccount& at_failure) {
  return finding.cause == Cause::file_cache ||
         (finding.cause == Cause::unexplained_growth && at_failure.steps < min_steps_for_growth);
}

/// Gives a finding from a census or a trend its device and, if an account knows its holder, its
/// line.
void locate(Finding& finding, const GpuHistory& history) {
  const auto& peaks = history.phase_peaks();
  finding.device = peaks.empty() ? "cuda" : std::ranges::max(peaks, {}, &GpuPeak::allocated).device;
  for (const GpuAccount& account : history.peak_accounts()) {
    for (const GpuOwner& owner : account.owners) {
      if (!owner.line || !have_same_last_name(owner.holder, finding.holder)) continue;
      finding.device = account.device;
      finding.location = owner.line;
      return;
    }
  }
}

}  // namespace

void add_gpu_findings(std::vector<Finding>& findings, const RunSummary& summary) {
  const GpuFailure* failure = summary.gpu.failure();
  auto accounted = failure ? findings_at_failure(*failure, summary) : std::vector<Finding>{};
  const bool was_fatal = failure != nullptr && !accounted.front().survived_ooms;
  if (!was_fatal) add_findings_at_peaks(accounted, summary);

  // With no OOM, steady growth keeps its own finding, which has the forecast.
  std::erase_if(accounted, [&](const Finding& finding) {
    return !failure && std::ranges::any_of(findings, [&](const Finding& older) {
      return older.cause == Cause::gpu_growth && older.growth &&
             is_about_same_memory(older, finding);
    });
  });
  std::erase_if(findings, [&](const Finding& older) {
    if (was_fatal && is_start_up_cost(older, failure->account)) return true;
    if (was_fatal && is_rise_in_validation(older, accounted.front())) return true;
    const auto same = std::ranges::find_if(
        accounted, [&](const Finding& finding) { return is_about_same_memory(older, finding); });
    if (same == accounted.end()) return failure && is_false_growth(older, failure->account);
    if (!was_fatal) same->severity = std::min(same->severity, older.severity);
    absorb(*same, older);
    return true;
  });
  for (Finding& finding : findings) {
    if (!finding.on_gpu) continue;
    locate(finding, summary.gpu);
    if (was_fatal) finding.severity = Severity::note;
    if (summary.gpu_oom && !failure) finding.severity = Severity::problem;  // no account decides
  }
  findings.insert(findings.end(), accounted.begin(), accounted.end());
}

}  // namespace lowtide
