#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <utility>

#include "base/text.h"
#include "monitor/diagnose/causes/causes.h"

namespace lowtide {
namespace {

struct Experiment {
  std::optional<Growth> Growths::* growth;
  const char* advice;
};

constexpr std::array experiments{
    Experiment{&Growths::trainer, "Callbacks, loggers and caches are the likely inputs."},
    Experiment{&Growths::workers,
               "If the growth moves to the trainer with `num_workers=0`, the dataset keeps "
               "something; if it stops, the workers were copying their parent's pages."},
    Experiment{&Growths::shared,
               "Look for files in /dev/shm that the job leaves, and vary `num_workers`."},
    Experiment{&Growths::other,
               "Find the process under `processes` in `lowtide report --format json`, and vary "
               "what starts it."},
    Experiment{&Growths::gpu,
               "Live tensors do not grow, so it is torch's reserve or a library's own. Try "
               "inputs of one size."},
};

/// A setting that maintainers ask to have switched off, by how its name ends.
struct Suspect {
  std::string_view name;
  std::string_view minimal;
};

constexpr std::array suspects{Suspect{"workers", "0"}, Suspect{"cache", "False"},
                              Suspect{"mosaic", "0"}, Suspect{"report_to", "none"}};
constexpr std::array<std::string_view, 4> output_settings{"project", "output_dir", "output-dir",
                                                          "save_dir"};
constexpr std::size_t longest_line = 600;

/// Puts a placeholder where "name=value", "--name=value" or "--name value" has its value, and
/// returns that value.
std::optional<std::string> take_setting(std::vector<std::string>& command, std::string_view ending,
                                        const std::string& placeholder) {
  for (auto word = command.begin(); word != command.end(); ++word) {
    const auto sign = word->find('=');
    const auto name = word->substr(0, sign);
    if (!name.ends_with(ending) || name.find_first_of(" /") != std::string::npos) continue;
    if (sign != std::string::npos) {
      return std::exchange(*word, fmt::format("{}={}", name, placeholder)).substr(sign + 1);
    }
    const auto next = std::next(word);
    if (name.starts_with("--") && next != command.end() && !next->starts_with('-')) {
      return std::exchange(*next, placeholder);
    }
  }
  return std::nullopt;
}

/// The job's own command, with the usual suspects that it sets made into inputs.
std::string next_experiment(const RunSummary& summary) {
  std::vector<std::string> inputs;
  auto command = summary.header.command;
  for (const auto& [name, minimal] : suspects) {
    auto varied = command;
    const auto original = take_setting(varied, name, fmt::format("{{{}}}", name));
    if (!original || lower_case(*original) == lower_case(minimal)) continue;
    inputs.insert(inputs.end(), {"--vary", std::string(name), std::string(minimal), *original});
    command = std::move(varied);
  }
  for (const auto name : output_settings) take_setting(command, name, "{run_dir}");

  const auto job = shell_line(command);
  const bool can_be_copied = !job.empty() && job.size() <= longest_line && job == printable(job);
  const auto epochs = summary.count_of("epoch");
  const bool has_epochs = epochs >= std::int64_t{fewest_points};
  return fmt::format(
      "Next, run `lowtide isolate {} {} -- {}`{}.",
      inputs.empty() ? "--vary NAME MINIMAL ORIGINAL" : shell_line(inputs),
      has_epochs ? fmt::format("--epochs {}", std::clamp<std::int64_t>(epochs, 6, 20))
                 : fmt::format("--for {:.0f}s", std::clamp(summary.duration(), 10.0, 1800.0)),
      can_be_copied ? job : "COMMAND...",
      inputs.empty() ? ", with `{NAME}` in place of each input" : "");
}

}  // namespace

void find_unexplained_growth(DiagnosisContext& context) {
  for (const Experiment& experiment : experiments) {
    auto& growth = context.growths.*experiment.growth;
    if (!growth || !growth->is_mostly_unclaimed()) continue;
    Finding& finding = context.claim(*growth, growth->unclaimed, "unexplained-growth", false);
    if (!growth->may_be_drift) finding.confidence = Confidence::confirmed;
    finding.remedy = fmt::format("{} {}", experiment.advice, next_experiment(context.summary));
    if (experiment.growth != &Growths::trainer) continue;
    if (const auto in_use = growth->rise_of(&Row::heap_used)) {
      finding.evidence.push_back(fmt::format("The bytes that malloc has in use there change by {}.",
                                             growth->pace_of(growth->rate_of(*in_use))));
    }
    if (context.summary.censuses.of_trainers().empty()) {
      finding.remedy = fmt::format(
          "To learn the holder, {}the job must call `backward` or mark `lowtide.phase(\"epoch\")`. "
          "{}",
          context.summary.header.probe ? "" : "use `lowtide run` with its probe; ", finding.remedy);
    }
  }
}

}  // namespace lowtide
