#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "base/text.h"
#include "monitor/trials/experiment_folder.h"
#include "report/trials/documents.h"
#include "report/trials/sentences.h"

namespace lowtide {
namespace {

Table input_table(const trials::Experiment& experiment) {
  constexpr auto code = TextStyle::code;
  Table table{
      "Inputs", "What was varied", {{"input", code}, {"minimal", code}, {"original", code}}};
  for (const auto& input : experiment.inputs) {
    table.add_row({(input.in_environment ? "$" : "") + input.name, shell_join({input.minimal}),
                   shell_join({input.original})});
  }
  return table;
}

std::string restored_inputs(const trials::Experiment& experiment, trials::Variant variant) {
  if (variant == experiment.original()) return "(all)";
  if (variant.empty()) return "(none)";
  return fmt::format("{}", fmt::join(experiment.names_of(variant), " "));
}

Table trial_table(const FinishedExperiment& finished) {
  const auto& [experiment, folder, result] = finished;
  const bool on_gpu = result.problem && result.problem->device == trials::Device::gpu;
  Table table{
      "Runs",
      fmt::format("{} of each run in `{}`", on_gpu ? "GPU memory" : "Memory", folder.string()),
      {{"run"},
       {"restored", TextStyle::code},
       {"epochs"},
       {"peak"},
       {"growth"},
       {"noise"},
       {"result", TextStyle::plain}}};
  for (const auto& trial : result.trials) {
    const auto& metrics = trial.metrics;
    const auto& slope = on_gpu ? metrics.gpu_slope : metrics.slope;
    table.add_row({std::to_string(trial.number), restored_inputs(experiment, trial.variant),
                   std::to_string(metrics.epochs),
                   size_or_dash(on_gpu ? metrics.gpu_peak : metrics.peak), format_growth(slope),
                   format_noise(slope), std::string(result_label(trial.outcome))});
  }
  return table;
}

/// Problems other than the one that the experiment looked for.
Section other_problems_section(const trials::SearchResult& result) {
  Section section{"Left aside"};
  for (const Finding& finding : result.background) {
    section.paragraphs.push_back("Also in the minimal run, " + brief_finding(finding));
  }
  for (const auto& trial : result.trials) {
    if (trial.outcome != trials::TrialOutcome::healthy) continue;
    for (const Finding& finding : trial.metrics.findings) {
      const bool is_background = std::ranges::any_of(
          result.background, [&](const Finding& other) { return trials::is_same(finding, other); });
      if (!trials::is_problem(finding) || is_background) continue;
      section.paragraphs.push_back(
          fmt::format("In run {}, {}", trial.number, brief_finding(finding)));
    }
  }
  return section;
}

Section inconclusive_section(const trials::SearchResult& result) {
  Section section{"Inconclusive"};
  for (const auto& trial : result.trials) {
    if (const auto reason = why_inconclusive(trial)) {
      section.paragraphs.push_back(fmt::format("Run {} {}. See `{}`.", trial.number, *reason,
                                               (trial.folder / trials::log_file_name).string()));
    }
  }
  return section;
}

}  // namespace

Document experiment_document(const FinishedExperiment& finished) {
  const auto& [experiment, folder, result] = finished;
  Document document{.title = "Experiment with lowtide isolate",
                    .conclusion = experiment_conclusion(experiment, result)};
  document.add(Overview{.commands = {shell_join(experiment.command)}});
  document.add(input_table(experiment));
  document.add(trial_table(finished));
  if (result.problem) document.add(Section{"The problem", {describe_problem(*result.problem)}});
  document.add(other_problems_section(result));
  document.add(inconclusive_section(result));
  return document;
}

}  // namespace lowtide
