#include <fmt/ranges.h>

#include <algorithm>
#include <set>

#include "report/findings/phrases.h"
#include "report/run/run_report.h"

namespace lowtide {
namespace {

constexpr std::size_t max_attempts_listed = 12;

std::string describe_saving(const Fix& fix) {
  if (!fix.bytes) return "";
  const std::string size = format_size(*fix.bytes) + (fix.count > 1 ? " in all" : "");
  if (fix.action.starts_with("file-backed-")) return ", keeping " + size + " out of RAM";
  if (fix.action == "share-weights") return ", sparing the GPU " + size;
  return ", giving back " + format_size(*fix.bytes);
}

std::string for_steps(std::int64_t steps) {
  return steps == 0 ? "" : " for " + format_count(steps, "step");
}

}  // namespace

Section attempts_section(const std::vector<Attempt>& earlier, const Attempt& last) {
  if (earlier.empty()) return {};
  Section section{.title = "Attempts"};
  Seconds duration = last.duration;
  std::int64_t steps = last.steps.value_or(0);
  for (const Attempt& attempt : earlier) {
    duration += attempt.duration;
    steps += attempt.steps.value_or(0);
  }
  section.paragraphs.push_back(
      fmt::format("{} took {}{}. The findings cover them all; the other figures are of the last.",
                  format_count(std::ssize(earlier) + 1, "attempt"), format_duration(duration),
                  for_steps(steps)));
  const auto first = earlier.size() - std::min(earlier.size(), max_attempts_listed - 1);
  for (auto at = first; at <= earlier.size(); ++at) {
    const Attempt& attempt = at < earlier.size() ? earlier[at] : last;
    section.lines.push_back(
        fmt::format("{}. {} after {}{}, peak {}", at + 1, describe_outcome(attempt.ending),
                    format_duration(attempt.duration), for_steps(attempt.steps.value_or(0)),
                    size_or_unknown(attempt.peak)));
  }
  return section;
}

Section inputs_section(const ModuleInputs& inputs) {
  std::set<std::string> modules;
  for (const auto& [key, range] : inputs.ranges) modules.insert('`' + range.call.module + '`');
  if (modules.empty()) {
    return {
        .title = "Inputs",
        .paragraphs = {"`--watch-inputs` saw no module get floating-point data in both training "
                       "and validation, so it looked only for NaN."}};
  }
  return {
      .title = "Inputs",
      .paragraphs = {fmt::format("`--watch-inputs` compared what training and validation give {}.",
                                 fmt::join(modules, ", "))}};
}

Section fixes_section(std::vector<Fix> fixes) {
  std::ranges::sort(fixes, {},
                    [](const Fix& fix) { return std::pair(-fix.bytes.value_or(0), fix.action); });
  Section section{.title = "Fixes"};
  for (const Fix& fix : fixes) {
    section.paragraphs.push_back(fmt::format(
        "`{}`: {} in {}{}.{}", fix.action, format_count(fix.count, "time"),
        format_duration(fix.seconds), describe_saving(fix), fix.detail ? " " + *fix.detail : ""));
  }
  if (fixes.empty()) section.paragraphs.emplace_back("`--fix` found nothing to do.");
  return section;
}

}  // namespace lowtide
