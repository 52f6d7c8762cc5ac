#include <fmt/format.h>

#include <algorithm>

#include "monitor/diagnose/causes/causes.h"
#include "monitor/diagnose/wording.h"

namespace lowtide {
namespace {

constexpr Bytes least_step_at_fork = 96 * MiB;

/// What one of the remedies of --fix has given back. malloc goes on counting that as free.
Bytes trimmed_by(const RunSummary& summary, std::string_view action) {
  const auto fixes = summary.actions.fixes();
  const auto fix = std::ranges::find(fixes, action, &Fix::action);
  return fix == fixes.end() ? 0 : fix->bytes.value_or(0);
}

void find_slack_that_grows(DiagnosisContext& context) {
  auto& growth = context.growths.trainer;
  if (!growth || !growth->is_mostly_unclaimed()) return;
  const double free = growth->rise_of(&Row::heap_free).value_or(0) -
                      static_cast<double>(trimmed_by(context.summary, "trim-heap"));
  if (free < growth->unclaimed / 2) return;

  const bool follows_a_leak = growth->unclaimed < 0.75 * growth->trend.rise;
  const double in_use = growth->rise_of(&Row::heap_used).value_or(0);
  Finding& finding = context.claim(*growth, growth->unclaimed, "heap-fragmentation", false);
  if (follows_a_leak) finding.severity = Severity::note;  // and is likely to go with it
  if (!growth->may_be_drift) finding.confidence = Confidence::confirmed;
  finding.summary += " The job has freed that memory, but malloc keeps it.";
  finding.evidence.push_back(fmt::format(
      "malloc's free bytes change by {}, and those in use by {}.",
      growth->pace_of(growth->rate_of(free)), growth->pace_of(growth->rate_of(in_use))));
  const auto pins = context.gains(growth, [](const Holder& holder) { return holder.tensors; });
  if (!pins.empty() && !context.has_named(*pins.front().holder)) {
    finding.evidence.push_back(fmt::format("{} gathers small tensors, which can pin the heap.",
                                           introduce(*pins.front().holder)));
  }
  finding.remedy = context.summary.header.fix
                       ? "Set `MALLOC_MMAP_THRESHOLD_=65536`, and keep fewer small objects from "
                         "step to step. Trimming gives back only whole pages, and was not enough."
                       : "Run with `--fix`, which trims the heap. Or set "
                         "`MALLOC_MMAP_THRESHOLD_=65536`, or call "
                         "`ctypes.CDLL(None).malloc_trim(0)` once an epoch.";
}

/// After a fork, each side that reuses the free heap gets its own copy of it.
void find_slack_that_was_forked(DiagnosisContext& context) {
  if (context.has("worker-copy-on-write") || context.has("worker-growth") ||
      context.has("worker-pileup") || trimmed_by(context.summary, "trim-before-fork") > 0) {
    return;
  }
  const auto rows = context.summary.by_epoch.rows();
  for (std::size_t at = 1; at + 1 < rows.size(); ++at) {
    const Row& before = rows[at];
    const Row& after = rows[std::min(at + 2, rows.size() - 1)];
    const Bytes step =
        std::min(after.usage.workers, rows.back().usage.workers) - before.usage.workers;
    const bool begins_here = rows[at + 1].usage.workers - before.usage.workers >= step / 3;
    const Bytes free = before.heap_free.value_or(0);
    if (step < least_step_at_fork || free < step / 4 || !begins_here) continue;

    Finding& finding = context.add("heap-fragmentation", step, before.time, after.time);
    if (!context.summary.is_short_of_memory()) finding.severity = Severity::note;
    finding.confidence = Confidence::likely;
    finding.summary = fmt::format(
        "The loader workers took one step of {} after epoch {}. That is no leak: workers that are "
        "forked from a trainer with much freed heap come to copy it.",
        format_size(step), before.epoch);
    finding.evidence.push_back(
        fmt::format("malloc had {} free in the trainer.", format_size(free)));
    finding.remedy = "Call `ctypes.CDLL(None).malloc_trim(0)` before the workers start again.";
    if (!context.summary.header.fix) finding.remedy += " `--fix` does that before each fork.";
    return;
  }
}

}  // namespace

void find_heap_fragmentation(DiagnosisContext& context) {
  find_slack_that_grows(context);
  find_slack_that_was_forked(context);
}

}  // namespace lowtide
