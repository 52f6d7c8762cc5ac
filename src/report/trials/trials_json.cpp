#include <cmath>

#include "monitor/recording/codec.h"
#include "report/gpu/gpu_json.h"
#include "report/report.h"
#include "report/run_json.h"
#include "report/trials/trials.h"

namespace lowtide::json {
namespace {

constexpr int comparison_format = 1;
constexpr int experiment_format = 1;

Json slope_json(const trials::Slope& slope) {
  const auto rate = [&](double span) {
    return span > 0 ? Json(std::llround(slope.rise / span)) : Json();
  };
  return {{"bytes_per_epoch", rate(slope.epochs)},
          {"bytes_per_second", rate(slope.seconds)},
          {"noise_bytes", std::llround(slope.noise)},
          {"steady", slope.steady}};
}

/// `fields`, followed by what `isolate` and `compare` both give for a run.
Json with_metrics(Json fields, const trials::RunMetrics& metrics) {
  Json phases = Json::object();
  for (const auto& [name, phase] : metrics.phases) {
    phases[name] = {{"peak_bytes", phase.peak},
                    {"spike_bytes", or_null(phase.spike)},
                    {"gpu_allocated_bytes", or_null(phase.gpu_peak)}};
  }
  fields.update({{"outcome", name_of(metrics.ending.outcome)},
                 {"exit_code", or_null(metrics.ending.exit_code)},
                 {"signal", or_null(metrics.ending.signal)},
                 {"seconds", seconds(metrics.duration)},
                 {"epoch_count", metrics.epochs},
                 {"peak_bytes", or_null(metrics.peak)},
                 {"gpu_peak_bytes", or_null(metrics.gpu_peak)},
                 {"gpu_memory", gpu_memory_json(metrics.gpu_memory.get())},
                 {"growth", or_null(metrics.slope, slope_json)},
                 {"gpu_growth", or_null(metrics.gpu_slope, slope_json)},
                 {"phases", phases},
                 {"findings", array_of(metrics.findings, finding_json)}});
  return fields;
}

Json compared_run_json(const ComparedRun& run) {
  return with_metrics({{"recording", run.recording.string()}, {"command", run.command}},
                      run.metrics);
}

Json trial_json(const trials::Experiment& experiment, const trials::Trial& trial) {
  Json values = Json::object();
  for (std::size_t at = 0; at < experiment.inputs.size(); ++at) {
    values[experiment.inputs[at].name] = experiment.value_of(at, trial.variant);
  }
  return with_metrics({{"number", trial.number},
                       {"folder", trial.folder.string()},
                       {"reused", trial.is_reused},
                       {"restored", experiment.names_of(trial.variant)},
                       {"values", values},
                       {"result", result_label(trial.outcome)},
                       {"reason", or_null(why_inconclusive(trial))}},
                      trial.metrics);
}

}  // namespace
}  // namespace lowtide::json

std::string lowtide::comparison_json(const ComparedRun& before, const ComparedRun& after) {
  using namespace json;
  const auto comparison = trials::Comparison::of(before.metrics, after.metrics);
  const auto later_finding = [](const auto& pair) { return finding_json(pair.after); };
  const Json fields{
      {"format", comparison_format},
      {"conclusion", comparison_conclusion(before.metrics, after.metrics)},
      {"peak_change_bytes", or_null(size_change(before.metrics.peak, after.metrics.peak))},
      {"gpu_change",
       gpu_change_json(before.metrics.gpu_memory.get(), after.metrics.gpu_memory.get())},
      {"gone", array_of(comparison.gone, finding_json)},
      {"unproven", array_of(comparison.unproven, finding_json)},
      {"remaining", array_of(comparison.remaining, later_finding)},
      {"new", array_of(comparison.added, finding_json)},
      {"before", compared_run_json(before)},
      {"after", compared_run_json(after)}};
  return dump(fields, 1) + '\n';
}

std::string lowtide::experiment_json(const FinishedExperiment& finished) {
  using namespace json;
  const auto& [experiment, folder, result] = finished;
  Json sets = Json::array();
  for (const auto set : result.blame.sets) sets.push_back(experiment.names_of(set));
  Json runs = Json::array();
  for (const auto& trial : result.trials) runs.push_back(trial_json(experiment, trial));
  const Json fields{{"format", experiment_format},
                    {"reproduced", result.problem.has_value()},
                    {"culprits", experiment.names_of(result.blame.culprits())},
                    {"sets", sets},
                    {"undecided", experiment.names_of(result.blame.undecided)},
                    {"conclusive", result.is_conclusive()},
                    {"conclusion", experiment_conclusion(experiment, result)},
                    {"problem", or_null(result.problem, describe_problem)},
                    {"command", experiment.command},
                    {"folder", folder.string()},
                    {"limit_bytes", or_null(experiment.stop_conditions.memory)},
                    {"runs", runs}};
  return dump(fields, 1) + '\n';
}
