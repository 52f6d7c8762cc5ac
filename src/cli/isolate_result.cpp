#include "cli/isolate_result.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "base/text.h"
#include "cli/isolate_wording.h"
#include "cli/vitals_json.h"
#include "cli/vitals_wording.h"
#include "monitor/trials/experiment_folder.h"

namespace lowtide::cli {
namespace {

using isolate::Device;
using isolate::Trial;

constexpr int isolation_format = 1;

Table input_table(const isolate::Experiment& experiment) {
  constexpr auto name = Table::Kind::name;
  Table table{
      "Inputs", "What was varied", {{"input", name}, {"minimal", name}, {"original", name}}};
  for (const auto& input : experiment.inputs) {
    table.add_row({(input.in_environment ? "$" : "") + input.name, shell_line({input.minimal}),
                   shell_line({input.original})});
  }
  return table;
}

std::string restored_in(const isolate::Experiment& experiment, const Trial& trial) {
  if (trial.variant == experiment.original()) return "(all)";
  if (trial.variant.empty()) return "(none)";
  return fmt::format("{}", fmt::join(experiment.names_of(trial.variant), " "));
}

Table run_table(const Isolation& isolation) {
  const auto& [experiment, folder, result] = isolation;
  const Device device = result.symptom ? result.symptom->device : Device::ram;
  Table table{"Runs",
              fmt::format("{} of each run in `{}`", device == Device::gpu ? "GPU memory" : "Memory",
                          folder.string()),
              {{"run"},
               {"restored", Table::Kind::name},
               {"epochs"},
               {"peak"},
               {"growth"},
               {"noise"},
               {"result", Table::Kind::words}}};
  for (const Trial& trial : result.trials) {
    const auto& vitals = trial.vitals;
    table.add_row({std::to_string(trial.number), restored_in(experiment, trial),
                   std::to_string(vitals.epochs),
                   size_or_dash(device == Device::gpu ? vitals.gpu_peak : vitals.peak),
                   describe_pace(vitals.slope_on(device)), describe_noise(vitals.slope_on(device)),
                   std::string(name_of(trial.call))});
  }
  return table;
}

std::vector<Passage> passages_of(const isolate::Result& result) {
  Passage problem{"The problem"};
  Passage others{"Left aside"};
  if (result.symptom) problem.paragraphs.push_back(describe_symptom(*result.symptom));
  for (const Finding& finding : result.background) {
    others.paragraphs.push_back("Also in the minimal run, " + describe_finding(finding));
  }
  Passage doubts{"Inconclusive"};
  for (const Trial& trial : result.trials) {
    if (const auto reason = why_inconclusive(trial); !reason.empty()) {
      doubts.paragraphs.push_back(fmt::format("Run {} {}. See `{}`.", trial.number, reason,
                                              (trial.folder / isolate::log_file_name).string()));
    }
    if (trial.call != isolate::Call::absent) continue;
    for (const Finding& finding : trial.vitals.findings) {
      const auto is_it = [&](const Finding& other) { return isolate::is_same(finding, other); };
      if (!isolate::is_problem(finding) || std::ranges::any_of(result.background, is_it)) continue;
      others.paragraphs.push_back(
          fmt::format("In run {}, {}", trial.number, describe_finding(finding)));
    }
  }
  std::vector passages{problem, others, doubts};
  std::erase_if(passages, [](const Passage& passage) { return passage.paragraphs.empty(); });
  return passages;
}

json::Json json_of_trial(const isolate::Experiment& experiment, const Trial& trial) {
  json::Json values = json::Json::object();
  for (std::size_t at = 0; at < experiment.inputs.size(); ++at) {
    values[experiment.inputs[at].name] = experiment.value_of(at, trial.variant);
  }
  const auto reason = why_inconclusive(trial);
  json::Json run{{"number", trial.number},
                 {"folder", trial.folder.string()},
                 {"reused", trial.is_reused},
                 {"restored", experiment.names_of(trial.variant)},
                 {"values", values},
                 {"result", name_of(trial.call)},
                 {"reason", reason.empty() ? json::Json() : json::Json(reason)}};
  run.update(json_of(trial.vitals));
  return run;
}

}  // namespace

Sheet sheet_of(const Isolation& isolation) {
  return {.title = "Experiment with lowtide isolate",
          .commands = {shell_line(isolation.experiment.command)},
          .tables = {input_table(isolation.experiment), run_table(isolation)},
          .passages = passages_of(isolation.result),
          .conclusion = conclusion_of(isolation.experiment, isolation.result)};
}

std::string json_of(const Isolation& isolation) {
  using json::Json;
  const auto& [experiment, folder, result] = isolation;
  Json sets = Json::array();
  for (const auto set : result.blame.sets) sets.push_back(experiment.names_of(set));
  Json runs = Json::array();
  for (const Trial& trial : result.trials) runs.push_back(json_of_trial(experiment, trial));
  const bool is_conclusive = result.symptom ? result.blame.undecided.empty()
                                            : result.trials.back().call == isolate::Call::absent;
  return json_document(
      {{"format", isolation_format},
       {"reproduced", result.symptom.has_value()},
       {"culprits", experiment.names_of(result.blame.culprits())},
       {"sets", sets},
       {"undecided", experiment.names_of(result.blame.undecided)},
       {"conclusive", is_conclusive},
       {"conclusion", conclusion_of(experiment, result)},
       {"problem", result.symptom ? Json(describe_symptom(*result.symptom)) : Json()},
       {"command", experiment.command},
       {"folder", folder.string()},
       {"limit_bytes", json::or_null(experiment.bounds.memory)},
       {"runs", runs}});
}

}  // namespace lowtide::cli
