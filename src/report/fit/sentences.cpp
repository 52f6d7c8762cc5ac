#include <fmt/format.h>

#include <algorithm>

#include "monitor/trials/launcher.h"
#include "report/document/prose.h"
#include "report/findings/phrases.h"
#include "report/fit/fit_report.h"
#include "report/gpu/gpu_report.h"

namespace lowtide {
namespace {

using fit::Verdict;

std::string name_card(const fit::Card& card) {
  const auto size = format_size(card.capacity);
  const auto count = card.count > 1 ? fmt::format("{} x ", card.count) : "";
  return card.is_named ? fmt::format("{}{} ({})", count, card.name, size) : "in " + count + size;
}

/// "Its peak is 17.7 GiB in a backward pass. ..."
std::string describe_simulated_peak(const fit::Answer& answer) {
  if (!answer.whole && fit::has_no_room_for_nccl(answer.run.history.summary)) {
    return "It left no room for NCCL, which passes data between the GPUs.";
  }
  const auto memory = answer.peak();
  if (!memory) return {};
  const auto room = format_size(memory->room().value_or(answer.question.card.room()));
  const bool is_bound = !answer.furthest().simulation.doubts.empty();
  if (memory->is_oom()) {
    return fmt::format(
        "It ran out {}{}, with room for {}.", describe_work(*memory),
        is_bound ? "" : ", where it needs " + describe_need(*memory, memory->needs.peak()), room);
  }
  const GpuAccount& account = memory->account;
  Bytes reserved = account.reserved;
  for (const GpuPeak& peak : answer.furthest().gpu.phase_peaks()) {
    if (peak.device == account.device) reserved = std::max(reserved, peak.reserved);
  }
  return fmt::format("Its peak is {}{} {}. torch {} {}, and has room for {}.",
                     is_bound && answer.verdict != Verdict::guessed_size ? "at most " : "",
                     format_size(account.allocated), describe_work(*memory),
                     answer.whole ? "would reserve" : "reserves", format_size(reserved), room);
}

/// Empty unless the simulator's error could decide.
const char* describe_margin(const fit::Answer& answer) {
  const auto memory = answer.peak();
  const bool is_close =
      memory && memory->account.allocated > times(memory->room().value_or(max_bytes), max_fill);
  return is_close ? " That is close, and a real card may differ by a few percent." : "";
}

/// "It raised `ValueError: ...` at train.py:12. ..."
std::string describe_simulated_failure(const fit::Answer& answer) {
  constexpr std::size_t max_quoted = 200;
  const RunSummary& summary = answer.run.history.summary;
  const auto log = (answer.run.folder / trials::log_file_name).string();
  const ExceptionInfo* error = fit::failure_of(summary);
  if (error == nullptr) {
    return fmt::format("{}. Its output is in {}.", describe_outcome(summary.ending), log);
  }
  const auto first_line = error->message.substr(0, error->message.find('\n'));
  return fmt::format("It raised `{}`{}. Its output is in {}.",
                     excerpt(error->type + ": " + first_line, max_quoted),
                     error->line ? " at " + *error->line : "", log);
}

std::string describe_steady_growth(const fit::Answer& answer) {
  const Bytes growth = answer.furthest().simulation.growth.value_or(1);
  const auto memory = answer.peak();
  const Bytes left = answer.question.card.room() - (memory ? memory->account.allocated : 0);
  return fmt::format("It keeps {} more on the GPU with each step, and would run out in about {}.",
                     format_size(growth), format_count(left / std::max<Bytes>(growth, 1), "step"));
}

/// The end of "Cannot tell whether the job fits: ".
const char* name_obstacle(Verdict verdict) {
  switch (verdict) {
    case Verdict::too_large_at_worst:
    case Verdict::guessed_size:
      return "a size depends on values that were never computed";
    case Verdict::keeps_growing:
      return "its memory keeps growing";
    case Verdict::optimizer_unseen:
      return "the run ended before the optimizer's state existed";
    case Verdict::unusable_torch:
      return "its torch is not a CUDA 12 or 13 build";
    case Verdict::gpu_unused:
      return "it did not use the GPU";
    case Verdict::needs_network:
      return "it needs something that is not downloaded yet";
    case Verdict::not_simulated:
      return "it uses an extension or library that cannot be simulated";
    case Verdict::out_of_ram:
      return "it needs more RAM than this machine can spare";
    default:
      return "it failed";
  }
}

std::string conclude_search(const fit::Answer& answer, const fit::Question::Search& search,
                            const fit::Largest& largest) {
  const auto card = name_card(answer.question.card);
  if (!largest.value) {
    return fmt::format("The job does not fit {}, even with `{}` = {}.", card, search.name,
                       answer.run.request.value.value_or(search.range.low));
  }
  const auto value = *largest.value;
  auto next = fmt::format("{} {}", value + 1, largest.is_confirmed ? "does not" : "may too");
  if (value == search.range.high) next = "that is the top of the range";
  return fmt::format("`{}` = {} fits {}, and {}.", search.name, value, card, next);
}

}  // namespace

std::string fit_conclusion(const fit::Answer& answer) {
  const auto fits = fit::fits(answer.verdict);
  if (!fits) {
    return fmt::format("Cannot tell whether the job fits: {}.", name_obstacle(answer.verdict));
  }
  if (answer.question.largest && answer.largest) {
    return conclude_search(answer, *answer.question.largest, *answer.largest);
  }
  return fmt::format("The job {} {}.", *fits ? "fits" : "does not fit",
                     name_card(answer.question.card));
}

std::string fit_reason(const fit::Answer& answer) {
  const Simulation& simulation = answer.run.history.summary.simulation;
  switch (answer.verdict) {
    case Verdict::fits:
      return describe_simulated_peak(answer) + describe_margin(answer);
    case Verdict::too_large:
      return describe_simulated_peak(answer);
    case Verdict::fits_after_ooms:
      return "It runs out of memory, catches the error and trains on. " +
             describe_simulated_peak(answer);
    case Verdict::too_large_at_worst:
      return "It does not fit in the worst case. " + describe_simulated_peak(answer);
    case Verdict::guessed_size:
      return "These figures rest on a guess. " + describe_simulated_peak(answer);
    case Verdict::keeps_growing:
      return describe_steady_growth(answer);
    case Verdict::optimizer_unseen:
      return fmt::format("`{}` had not taken a step. Give --steps a number that reaches one.",
                         simulation.idle_optimizer.value_or(""));
    case Verdict::unusable_torch:
      return fmt::format(
          "The job has torch {}, but a CPU-only build cannot use even a simulated GPU. On Linux, "
          "`pip install torch` gives a CUDA build, which needs no GPU to install.",
          simulation.unusable_torch.value_or(""));
    case Verdict::gpu_unused:
      return "No Python process put anything on it. Give the job the settings that it would "
             "have on a machine with a GPU.";
    case Verdict::needs_network:
      return "The job has no network here, so that it can upload nothing. Download its models and "
             "data first, for instance with `hf download`. " +
             describe_simulated_failure(answer);
    case Verdict::out_of_ram:
      return "Build or load the model directly on the GPU, where it takes no RAM, and from shards "
             "that are each smaller than this machine's RAM. " +
             describe_simulated_failure(answer);
    case Verdict::not_simulated:
      return describe_simulated_failure(answer);
    case Verdict::job_failed:
      break;
  }
  return describe_simulated_failure(answer) +
         " If it works on a real GPU, it may need values that the simulated one lacks.";
}

std::string describe_doubt(const Doubt& doubt) {
  auto what = fmt::format("the size of `{}`'s result", doubt.operation);
  if (doubt.operation == "size") what = "a size";
  if (doubt.operation == "branch") what = "which branch runs";
  if (doubt.operation == "loop") what = "when the loop ends";
  return fmt::format("At {}{}, {} depends on values: {}.", doubt.line,
                     doubt.within ? " (in " + *doubt.within + ")" : "", what,
                     doubt.bounded ? "the worst case was taken" : "it was guessed");
}

std::vector<std::string_view> phases_of(const fit::Answer& answer, bool seen) {
  const RunSummary& summary = answer.furthest();
  const auto is_reached = [&](const char* phase) {
    const GpuFailure* oom = summary.gpu.failure();
    return summary.count_of(phase) > 0 || (oom != nullptr && oom->account.phase == phase);
  };
  std::vector<std::string_view> phases;
  for (const auto& [name, was_seen] : {std::pair("training", summary.steps > 0),
                                       {"optimizer", summary.simulation.updates > 0},
                                       {"validation", is_reached("validation")},
                                       {"save", is_reached("save")}}) {
    if (was_seen == seen) phases.emplace_back(name);
  }
  return phases;
}

}  // namespace lowtide
