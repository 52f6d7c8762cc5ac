#include "cli/compare_result.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <set>

#include "base/text.h"
#include "cli/vitals_json.h"
#include "cli/vitals_wording.h"
#include "monitor/diagnose/wording.h"
#include "monitor/recording/codec.h"
#include "monitor/trials/comparison.h"
#include "platform/folder.h"

namespace lowtide::cli {
namespace {

using isolate::Comparison;
using isolate::Vitals;

constexpr int comparison_format = 1;

std::optional<Bytes> change_of(std::optional<Bytes> before, std::optional<Bytes> after) {
  return before && after ? std::optional(*after - *before) : std::nullopt;
}

/// Left out if neither run has the figure.
void add_sizes(Table& table, const std::string& name, std::optional<Bytes> before,
               std::optional<Bytes> after) {
  if (!before && !after) return;
  const auto change = change_of(before, after);
  table.add_row({name, size_or_dash(before), size_or_dash(after),
                 change ? signed_size(static_cast<double>(*change)) : "-"});
}

void add_slopes(Table& table, const std::string& prefix,
                const std::optional<isolate::Slope>& before,
                const std::optional<isolate::Slope>& after) {
  auto change = before ? after : std::nullopt;
  if (before && change) change->rise -= before->rise_over(*change);
  table.add_row(
      {prefix + "growth", describe_pace(before), describe_pace(after), describe_pace(change)});
  table.add_row({prefix + "noise", describe_noise(before), describe_noise(after), ""});
}

void add_phases(Table& table, const Vitals& before, const Vitals& after) {
  std::set<std::string> names;
  for (const auto* run : {&before, &after}) {
    for (const auto& [name, high] : run->phases) names.insert(name);
  }
  for (const auto& name : names) {
    const auto peak = [&](const Vitals& run) {
      return run.phases.contains(name) ? std::optional(run.phases.at(name).peak) : std::nullopt;
    };
    const auto spike = [&](const Vitals& run) {
      return run.phases.contains(name) ? run.phases.at(name).spike : std::nullopt;
    };
    add_sizes(table, "peak in " + name, peak(before), peak(after));
    add_sizes(table, "spike in " + name, spike(before), spike(after));
  }
}

std::string short_ending(const Ending& ending) {
  const auto code = ending.signal ? ending.signal : ending.exit_code;
  const bool tells = ending.outcome == Outcome::exited || ending.outcome == Outcome::killed;
  return fmt::format("{}{}", name_of(ending.outcome),
                     code && tells ? fmt::format(" ({})", *code) : "");
}

Table figure_table(const Side& earlier, const Side& later) {
  const Vitals& before = earlier.vitals;
  const Vitals& after = later.vitals;
  Table table{"Figures",
              fmt::format("From `{}` to `{}`", folder_of(earlier.recording).string(),
                          folder_of(later.recording).string()),
              {{"", Table::Kind::words}, {"before"}, {"after"}, {"change"}}};
  table.add_row({"ending", short_ending(before.ending), short_ending(after.ending), ""});
  table.add_row({"time", format_duration(before.duration), format_duration(after.duration), ""});
  table.add_row({"epochs", std::to_string(before.epochs), std::to_string(after.epochs), ""});
  add_sizes(table, "peak", before.peak, after.peak);
  add_slopes(table, "", before.slope, after.slope);
  add_sizes(table, "GPU peak", before.gpu_peak, after.gpu_peak);
  if (before.gpu_slope || after.gpu_slope)
    add_slopes(table, "GPU ", before.gpu_slope, after.gpu_slope);
  add_phases(table, before, after);
  return table;
}

std::vector<Passage> finding_passages(const Comparison& comparison) {
  const auto passage = [](const char* title, const std::vector<Finding>& findings) {
    Passage listed{title};
    for (const Finding& finding : findings) listed.paragraphs.push_back(describe_finding(finding));
    return listed;
  };
  Passage remaining{"Findings that remain"};
  for (const auto& [before, after] : comparison.remaining) {
    remaining.paragraphs.push_back(fmt::format("{} It went from {} to {}.", describe_finding(after),
                                               format_size(before.bytes),
                                               format_size(after.bytes)));
  }
  std::vector passages{
      passage("Findings that are gone", comparison.gone),
      passage("Findings that the later run could not have shown", comparison.unproven), remaining,
      passage("Findings that are new", comparison.added)};
  std::erase_if(passages, [](const Passage& one) { return one.paragraphs.empty(); });
  return passages;
}

/// "1 problem is gone", and so on.
std::vector<std::string> fates_of_problems(const Comparison& comparison) {
  using isolate::is_problem;
  const auto pairs = [&](bool was, bool is) {
    return std::ranges::count_if(comparison.remaining, [&](const Comparison::Pair& pair) {
      return is_problem(pair.before) == was && is_problem(pair.after) == is;
    });
  };
  std::vector<std::string> fates;
  const auto add = [&](std::ptrdiff_t count, const char* fate) {
    if (count == 0) return;
    fates.push_back(
        fmt::format("{} {} {}", counted(count, "problem"), count == 1 ? "is" : "are", fate));
  };
  add(std::ranges::count_if(comparison.gone, is_problem), "gone");
  add(pairs(true, false), "down to a note");
  add(std::ranges::count_if(comparison.unproven, is_problem), "not proven to be fixed");
  add(pairs(true, true), "still there");
  add(std::ranges::count_if(comparison.added, is_problem) + pairs(false, true), "new");
  return fates;
}

std::string summing_up(const Vitals& before, const Vitals& after, const Comparison& comparison) {
  const auto fates = fates_of_problems(comparison);
  auto text = fates.empty() ? "No problem was found in either run"
                            : fmt::format("{}", fmt::join(fates, ", "));
  if (before.peak && after.peak) {
    text += fmt::format("; the peak went from {} to {}", format_size(*before.peak),
                        format_size(*after.peak));
  }
  if (!after.has_succeeded()) {
    text += fmt::format("; the later run did not finish ({})", describe_ending(after.ending));
  } else if (!after.slope) {
    text += "; the later run is too short to tell whether memory grows";
  }
  return text + '.';
}

json::Json json_of_side(const Side& side) {
  json::Json run{{"recording", side.recording.string()}, {"command", side.command}};
  run.update(json_of(side.vitals));
  return run;
}

}  // namespace

Sheet sheet_of(const Sides& sides) {
  const auto& [before, after] = sides;
  const auto comparison = Comparison::of(before.vitals, after.vitals);
  Sheet sheet{.title = "Two runs compared by lowtide",
              .commands = {shell_line(before.command)},
              .tables = {figure_table(before, after)},
              .passages = finding_passages(comparison),
              .conclusion = summing_up(before.vitals, after.vitals, comparison)};
  if (after.command != before.command) sheet.commands.push_back(shell_line(after.command));
  return sheet;
}

std::string json_of(const Sides& sides) {
  const auto& [before, after] = sides;
  const auto comparison = Comparison::of(before.vitals, after.vitals);
  std::vector<Finding> remaining;
  remaining.reserve(comparison.remaining.size());
  for (const auto& pair : comparison.remaining) remaining.push_back(pair.after);
  return json_document(
      {{"format", comparison_format},
       {"conclusion", summing_up(before.vitals, after.vitals, comparison)},
       {"peak_change_bytes", json::or_null(change_of(before.vitals.peak, after.vitals.peak))},
       {"gone", json_of(comparison.gone)},
       {"unproven", json_of(comparison.unproven)},
       {"remaining", json_of(remaining)},
       {"new", json_of(comparison.added)},
       {"before", json_of_side(before)},
       {"after", json_of_side(after)}});
}

}  // namespace lowtide::cli
