#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <ranges>
#include <tuple>
#include <utility>

#include "base/shell.h"
#include "base/text.h"
#include "report/document/prose.h"
#include "report/findings/answer.h"
#include "report/findings/cause_text.h"
#include "report/findings/phrases.h"
#include "report/fit/fit_report.h"
#include "report/gpu/gpu_report.h"
#include "report/render/render.h"
#include "report/render/screen.h"

namespace lowtide {
namespace {

Table device_table(const RunSummary& summary) {
  Table table{
      "Cards", "The peak on each card", {{"device", TextStyle::code}, {"allocated"}, {"reserved"}}};
  if (const Bytes nccl = summary.simulation.communicators) {
    table.caption += fmt::format(", beside an estimated {} for NCCL", format_size(nccl));
  }
  const auto peaks = summary.gpu.device_peaks();
  if (peaks.size() < 2) return table;
  for (const GpuPeak& peak : peaks) {
    table.add_row({peak.device, format_size(peak.allocated), format_size(peak.reserved)});
  }
  return table;
}

/// Whether it is a problem that no change to the step would mend, such as a second model.
bool is_mistake(const Finding& finding) {
  return finding.severity == Severity::problem && finding.cause != Cause::activations &&
         finding.cause != Cause::training_state;
}

/// The verdict and, if the job does not fit, `cause` and what to change.
Answer answer_of_fit(const fit::Answer& result, const Finding* cause) {
  Answer answer = cause != nullptr ? answer_of(*cause) : Answer{};
  const auto fits = fit::fits(result.verdict);
  if (fits) answer.tone = *fits ? Answer::Tone::good : Answer::Tone::problem;
  const bool is_explained = cause != nullptr && is_mistake(*cause);
  answer.summary =
      fit_conclusion(result) + ' ' + (is_explained ? answer.summary : fit_reason(result));
  if (cause != nullptr)
    answer.summary += fmt::format(" The cause is `{}`.", std::exchange(answer.ids, ""));
  // The run with memory to spare has seen the whole step, and so knows best what each change saves.
  const auto memory = result.peak();
  if (fits == false && !is_explained && memory) {
    TextBuilder advice;
    if (write_options(advice, *memory) || cause == nullptr) {
      answer.change = advice.text.remedy;
      answer.saving = advice.text.saving;
    }
  }
  return answer;
}

Section change_section(const GpuMemory& memory, bool is_too_large, std::size_t most) {
  Section section{.title =
                      is_too_large ? "What would fit, each taken alone" : "What would save memory"};
  for (const GpuOption& option : memory.options | std::views::take(most)) {
    const auto fits = memory.fits_with(option);
    const char* outcome = ", and may fit";
    if (fits) outcome = *fits ? ", and should fit" : ", but not enough";
    section.paragraphs.push_back(fmt::format("Saves {}{}: {}.", format_size(option.saves),
                                             is_too_large ? outcome : "", how_to(option, memory)));
  }
  return section;
}

Section doubt_section(std::vector<Doubt> doubts, std::size_t most) {
  std::ranges::sort(doubts, {},
                    [](const Doubt& doubt) { return std::tie(doubt.bounded, doubt.line); });
  Section section{.title = "Values that were never computed"};
  for (const Doubt& doubt : doubts | std::views::take(most)) {
    section.paragraphs.push_back(describe_doubt(doubt));
  }
  if (doubts.size() > most) {
    section.title +=
        fmt::format(" ({} of {} lines; --format markdown has all)", most, doubts.size());
  }
  return section;
}

Paragraph coverage_paragraph(const fit::Answer& answer) {
  const RunSummary& summary = answer.furthest();
  const auto list = [&](bool seen) {
    const auto phases = phases_of(answer, seen);
    return phases.empty() ? "none" : fmt::format("{}", fmt::join(phases, ", "));
  };
  auto text = fmt::format("Simulated for {}. Phases seen: {}. Not seen: {}",
                          format_count(summary.steps.value_or(0), "step"), list(true), list(false));
  if (summary.ending.outcome != Outcome::stopped) return {.text = text + '.'};
  if (!answer.question.epochs && !phases_of(answer, false).empty()) text += " (try --epochs 1)";
  return {.text = fmt::format("{}. {}, and a longer sample may come later.", text,
                              summary.simulation.irregular ? "Sizes vary with the data"
                                                           : "Sizes are those of the data so far")};
}

}  // namespace

Document fit_document(const fit::Answer& answer, const Diagnosis& diagnosis, bool in_full) {
  constexpr std::size_t max_owners = 16;
  const std::size_t most = in_full ? 16 : 3;
  const RunSummary& summary = answer.furthest();
  const auto command = shell_join(summary.header.command, summary.header.os);
  const auto memory = fit::has_failed(answer.verdict) ? nullptr : answer.peak();

  const bool has_cause = fit::fits(answer.verdict) == false && diagnosis.has_problem();
  const Finding* cause = has_cause ? &diagnosis.findings.front() : nullptr;
  const Answer verdict = answer_of_fit(answer, cause);

  Document document{.title = "Will it fit? Simulated by lowtide"};
  if (!in_full) document.conclusion = fit_conclusion(answer);  // for `tail -n 1`
  Screen screen(document, in_full ? Screen::endless : Screen::height);
  document.add(verdict);
  document.add(Heading{"Evidence"});
  Overview overview{{in_full ? command : excerpt(command, text_columns - 2)}};
  if (cause != nullptr && is_mistake(*cause)) {
    overview.facts.push_back(
        {.label = "Peak", .value = fit_reason(answer), .style = TextStyle::prose});
  }
  document.add(overview);
  const auto card_slot = screen.add_slot();
  const auto owners_slot = screen.add_slot();
  const auto devices_slot = screen.add_slot();
  FindingList mistakes;
  for (const Finding& finding : diagnosis.findings) {
    if (&finding == cause || !is_mistake(finding)) continue;
    if (in_full || mistakes.items.empty()) mistakes.items.push_back(item_of(finding));
  }
  document.add(mistakes);
  const auto changes_slot = screen.add_slot();
  document.add(doubt_section(summary.simulation.doubts, in_full ? most : 2));
  document.add(coverage_paragraph(answer));
  for (const auto& notice : summary.notices) document.add(Paragraph{"Note:", notice + '.'});

  if (memory) screen.offer(card_slot, card_bar(*memory));
  screen.offer(devices_slot, device_table(summary));
  if (!memory) return document;
  if (in_full || verdict.change.empty()) {
    screen.offer(changes_slot, change_section(*memory, memory->is_oom() || answer.whole, most));
  }
  screen.offer_most(owners_slot, 1, max_owners,
                    [&](std::size_t rows) { return owner_table(*memory, rows); });
  return document;
}

}  // namespace lowtide
