#include "monitor/diagnose/notebook.h"

#include <algorithm>

namespace lowtide {
namespace {

constexpr Bytes min_note = 16 * MiB;
constexpr Bytes min_problem = 64 * MiB;

bool is_notebooks(const std::optional<std::string>& keeper) {
  return keeper == "outputs" || keeper == "traceback";
}

/// A detector that does not know these stores would advise an edit to a list or a model.
void give_to_notebook(Finding& finding) {
  if (!finding.seen || !is_notebooks(finding.seen->holder.keeper)) return;
  finding.cause = Cause::retained_objects;
  finding.evidence = evidence::KeptByNotebook{.keeper = finding.seen->holder.keeper.value_or("")};
  finding.time_to_limit.reset();  // it grows by the cell, and not by the second
  finding.bytes_per_second.reset();
  finding.bytes_per_epoch.reset();
  finding.growth.reset();
  finding.census_growth.reset();
}

/// A cell that fills a list, trains nothing and comes to its end has most likely loaded data.
void excuse_loading(Finding& finding, const RunSummary& summary) {
  const auto cell = summary.cells.main_cell(summary.duration());
  const bool only_loaded = cell ? cell->has_ended && !cell->trains : !summary.trains();
  const bool has_grown = finding.growth || finding.census_growth;
  if (!only_loaded || !has_grown || finding.last_climb || finding.is_main_cause) return;
  finding.time_to_limit.reset();
  if (finding.growth) finding.growth->forecast.reset();
  const bool has_graphs = finding.cause == Cause::retained_graph;
  if (!has_graphs && !summary.is_short_of_memory()) finding.severity = Severity::note;
}

Finding finding_of(const InventoryItem& item, Seconds time, const RunSummary& summary) {
  const bool on_gpu = item.device != "cpu";
  const Bytes peak = on_gpu ? summary.gpu.peak().value_or(0) : summary.peak.value_or(Peak{}).bytes;
  const bool is_large = item.bytes >= std::max(min_problem, peak / 20);
  return {.cause = Cause::retained_objects,
          .severity = is_large ? Severity::problem : Severity::note,
          .confidence = Confidence::confirmed,
          .bytes = item.bytes,
          .holder = item.holder,
          .location = item.line,
          .on_gpu = on_gpu,
          .device = item.device,
          .from = time,
          .to = time,
          .evidence = evidence::KeptByNotebook{.keeper = item.keeper.value_or("")}};
}

}  // namespace

void add_notebook_findings(std::vector<Finding>& findings, const RunSummary& summary) {
  for (Finding& finding : findings) {
    give_to_notebook(finding);
    if (summary.cells.are_followed()) excuse_loading(finding, summary);
  }
  if (!summary.inventory) return;
  const Seconds time = summary.inventory->time;
  std::erase_if(findings, [&](const Finding& finding) {
    return std::holds_alternative<evidence::KeptByNotebook>(finding.evidence) && finding.seen &&
           finding.seen->when.time <= time;
  });
  for (const InventoryItem& item : summary.inventory->items) {
    const bool is_named = std::ranges::any_of(findings, [&](const Finding& finding) {
      return finding.holder == item.holder && finding.device == item.device;
    });
    if (is_notebooks(item.keeper) && item.bytes >= min_note && !is_named) {
      findings.push_back(finding_of(item, time, summary));
    }
  }
}

}  // namespace lowtide
