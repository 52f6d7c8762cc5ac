#include "report/run/run_answer.h"

#include <algorithm>

#include "monitor/diagnose/gpu/memory.h"
#include "report/findings/answer.h"
#include "report/findings/cause_text.h"
#include "report/findings/phrases.h"
#include "report/run/run_report.h"

namespace lowtide {
namespace {

constexpr const char* stopped_in_time =
    "The job was about to run out of RAM, so lowtide stopped it.";

bool was_stopped_in_time(const RunSummary& summary) {
  return summary.ending.outcome == Outcome::rescued && summary.last_attempt().actions.alarm;
}

// A run with no finding that is a problem

/// Whether the total ended so far above its start that a reader would call it growth.
bool has_risen(const Window& window) {
  const Bytes first = window.samples.front().usage.total();
  return window.samples.back().usage.total() - first >= std::max(32 * MiB, first / 10);
}

/// Says that nothing grows, or that it is too early to tell. Empty if a note is about growth.
std::string no_growth_remark(const RunSummary& summary, const Diagnosis& diagnosis) {
  const bool something_grows = std::ranges::any_of(diagnosis.findings, [](const Finding& note) {
    return note.bytes_per_epoch || note.bytes_per_second;
  });
  if (something_grows) return {};
  if (!diagnosis.window) return "A longer run would show whether memory grows.";
  const Window& window = *diagnosis.window;
  const bool few_epochs = !window.by_epoch && summary.count_of("epoch") > 1;
  const char* caveat = few_epochs ? "There are too few epochs to compare. " : "";
  const auto change =
      fmt::format("from {} to {} over {}", format_size(window.samples.front().usage.total()),
                  format_size(window.samples.back().usage.total()), format_window(window.bounds()));
  if (!has_risen(window))
    return fmt::format("{}No steady growth: RAM use went {}.", caveat, change);
  if (const CompactSample* level = window.levelled_off_at()) {
    return fmt::format(
        "{}RAM use rose {}, but no further after {}.", caveat, change,
        window.by_epoch ? fmt::format("epoch {}", level->epoch) : format_duration(level->time));
  }
  return fmt::format(
      "{}RAM use rose {}, too unevenly for a forecast. A longer run would show whether it goes "
      "on.",
      caveat, change);
}

/// "RAM peaked at 2 GiB, 50% of the machine's 4 GiB.", and the same for the fullest GPU.
std::string describe_peaks(const RunSummary& summary) {
  std::string text;
  if (summary.peak) {
    const auto share = share_of_limit(summary);
    text = fmt::format("RAM peaked at {}{}{}.", format_size(summary.peak->bytes),
                       share.empty() ? "" : ", ", share);
  }
  if (const auto gpu = GpuMemory::of(summary); gpu && !gpu->is_oom() && gpu->room()) {
    append_sentence(text,
                    fmt::format("Tensors on the GPU peaked at {}, of the {} that they may take.",
                                format_size(gpu->account.allocated), size_or_unknown(gpu->room())));
  } else if (gpu && gpu->is_oom()) {
    append_sentence(text, "The job ran out of GPU memory, and went on.");
  }
  return text;
}

Answer answer_without_cause(const RunSummary& summary, const Diagnosis& diagnosis) {
  const auto& window = diagnosis.window;
  const bool is_settled = window && (!has_risen(*window) || window->levelled_off_at() != nullptr);
  Answer answer{.tone = is_settled ? Answer::Tone::good : Answer::Tone::unknown,
                .summary = "No problem found."};
  if (summary.ending.outcome == Outcome::running) answer.summary = "No problem so far.";
  if (!window && diagnosis.findings.empty()) answer.summary = "Too short to judge.";
  if (ended_badly(summary.ending)) {
    answer = {.summary = describe_outcome(summary.ending) + ". No memory problem was found."};
  }
  if (was_stopped_in_time(summary)) {
    answer = {.tone = Answer::Tone::problem, .summary = stopped_in_time, .change = need_less};
  }
  append_sentence(answer.summary, describe_peaks(summary));
  append_sentence(answer.summary, no_growth_remark(summary, diagnosis));
  return answer;
}

// A run with such a finding, or with an ending to explain

bool is_current_problem(const Finding& finding) {
  return finding.severity == Severity::problem && !finding.attempt;
}

bool is_about_ram(const Finding& finding) {
  return !finding.on_gpu && !is_about_inputs(finding.cause) && finding.cause != Cause::gpu_spill;
}

/// Whether the finding is a reason for the ending, and not just another fault of the same job.
bool explains(const Finding& finding, const Explanation& ending, const Diagnosis& diagnosis) {
  if (!is_current_problem(finding)) return false;
  if (finding.is_from_other_node && finding.node) return false;  // of another node alone
  const bool keeps_batches =
      finding.cause == Cause::retained_batches || finding.cause == Cause::worker_pileup;
  switch (ending.cause) {
    case EndingCause::gpu_oom:
      return finding.on_gpu;
    case EndingCause::shm_full:
      return keeps_batches || finding.cause == Cause::loader_queue;
    case EndingCause::descriptors:
      return keeps_batches;
    case EndingCause::thrashing:
      return is_about_ram(finding);
    default:
      break;
  }
  if (!is_about_ram(finding)) return false;
  if (finding.last_climb) return true;
  const auto& last = ending.last_reading;
  const bool was_nearly_full = last && last->room && *last->room < last->total / 4;
  const bool ran_out = std::ranges::any_of(
      diagnosis.findings, [](const Finding& other) { return other.last_climb && !other.attempt; });
  const bool has_other_reason = ending.cause == EndingCause::exception;
  return finding.growth && (ran_out || (was_nearly_full && !has_other_reason));
}

/// What the finding led to, in a run whose ending needs no explanation. Empty if nothing.
std::string describe_consequence(const Finding& finding, const RunSummary& summary) {
  if (!is_current_problem(finding)) return {};
  if (finding.on_gpu) {
    return finding.is_main_cause && !finding.survived_ooms ? "The job ran out of GPU memory." : "";
  }
  if (!is_about_ram(finding)) return {};
  if (summary.ending.outcome == Outcome::over_limit && summary.limit) {
    return fmt::format("The job reached {}, so lowtide ended it.",
                       name_limit(summary.limit->source, summary.limit->bytes));
  }
  if (was_stopped_in_time(summary)) return stopped_in_time;
  return finding.last_climb ? "The job ran out of RAM." : "";
}

Answer answer_of_ending(const Explanation& ending, const RunSummary& summary) {
  const CauseText text = text_of(ending);
  const bool has_both = !text.remedy.empty();
  Answer answer{.tone = Answer::Tone::problem,
                .ids = std::string(name_of(ending.cause)),
                .summary = text.summary,
                .location = ending.failure ? ending.failure->line : std::nullopt,
                .change = has_both ? text.remedy : text.setting,
                .setting = has_both ? text.setting : ""};
  const auto source = summary.source_lines.find(answer.location.value_or(""));
  if (source != summary.source_lines.end()) answer.source = source->second;
  return answer;
}

Answer answer_of_problem(const Finding& finding, const Explanation* ending,
                         const RunSummary& summary) {
  Answer answer = answer_of(finding);
  std::string opening = describe_consequence(finding, summary);
  if (ending != nullptr) {
    const CauseText text = text_of(*ending);
    opening = first_sentence(text.summary);
    answer.ids += fmt::format(", {}", name_of(ending->cause));
    append_sentence(answer.setting, text.setting);
  }
  append_sentence(opening, answer.summary);
  answer.summary = opening;
  if (answer.setting.empty() && finding.growth && (finding.location || finding.holder)) {
    answer.setting = "If the code is not yours, send this report to its authors.";
  }
  return answer;
}

bool ended_cell(const Explanation& ending) {
  return ending.failure && ending.failure->in_cell;
}

void replace_subject(std::string& sentences, std::string_view subject) {
  constexpr std::string_view job = "The job";
  if (sentences.starts_with(job)) sentences.replace(0, job.size(), subject);
}

RunAnswer choose_answer(const RunSummary& summary, const Diagnosis& diagnosis) {
  RunAnswer run{.ending = explain_ending(summary)};
  const auto& findings = diagnosis.findings;
  if (run.ending) {
    const Explanation& ending = *run.ending;
    const auto cause = std::ranges::find_if(
        findings, [&](const Finding& finding) { return explains(finding, ending, diagnosis); });
    if (cause != findings.end()) run.finding = &*cause;
    run.tells_ending =
        run.finding != nullptr || ending.fatal || ended_cell(ending) || !diagnosis.has_problem();
    if (run.tells_ending) {
      run.answer = run.finding != nullptr ? answer_of_problem(*run.finding, &ending, summary)
                                          : answer_of_ending(ending, summary);
      return run;
    }
  }
  if (diagnosis.has_problem()) run.finding = &findings.front();
  run.answer = run.finding != nullptr ? answer_of_problem(*run.finding, nullptr, summary)
                                      : answer_without_cause(summary, diagnosis);
  return run;
}

}  // namespace

RunAnswer RunAnswer::of(const RunSummary& summary, const Diagnosis& diagnosis) {
  RunAnswer run = choose_answer(summary, diagnosis);
  std::string& sentences = run.answer.summary;
  const Outcome outcome = summary.ending.outcome;
  const bool was_killed = outcome == Outcome::killed || outcome == Outcome::oom_killed;
  if (run.ending && ended_cell(*run.ending)) {
    replace_subject(sentences, "A cell");
  } else if (summary.header.notebook && was_killed) {
    // The reader is in the next kernel, and must not take the report for that one's.
    replace_subject(sentences, "It");
    sentences.insert(0, "The notebook's kernel died. ");
  }
  return run;
}

}  // namespace lowtide
