#include "report/actions.h"

#include <fmt/format.h>

#include <algorithm>
#include <filesystem>
#include <tuple>

#include "monitor/diagnose/wording.h"
#include "report/json_values.h"
#include "report/wording.h"

namespace lowtide {
namespace {

constexpr std::size_t most_attempts_listed = 12;

std::string line_that_loads(const RescuedFile& file, const std::string& folder) {
  // JSON's string is Python's too.
  const auto read = fmt::format("torch.load({})", json::dump(folder + '/' + file.name));
  auto variable = std::filesystem::path(file.name).stem().string();
  std::ranges::replace(variable, '-', '_');
  if (file.role == "parameters") return fmt::format("{} = {}  # of no module", variable, read);
  return fmt::format("{}.load_state_dict({})  # {}", variable, read, file.type);
}

bool has_files(const ProbeMessage& message) {
  return message.rescue && !message.rescue->files.empty();
}

void tell_of_files(Passage& passage, const ProbeMessage& message, const std::string& folder) {
  const Rescue rescue = message.rescue.value_or(Rescue{});
  if (rescue.fault) passage.paragraphs.push_back("Saving its state failed: " + *rescue.fault);
  if (rescue.files.empty()) return;
  Bytes size = 0;
  for (const RescuedFile& file : rescue.files) {
    size += file.bytes;
    passage.code.push_back(line_that_loads(file, folder));
  }
  passage.paragraphs.push_back(fmt::format(
      "lowtide saved {} of its state after {}.{} Build the same objects, and load them as below, "
      "or with no second copy by `lowtide.load(path, into=model)`.",
      format_size(size), counted(message.steps, "step"),
      message.phase == "validation"
          ? " That was in a validation, so averaged weights may have been swapped in."
          : ""));
}

Passage on_rescue(const Attempt& attempt) {
  const Actions& actions = attempt.actions;
  Passage passage{.title = "Rescue"};
  auto& paragraphs = passage.paragraphs;
  if (actions.alarm) {
    paragraphs.push_back(fmt::format("The job was asked to stop after {}. {}",
                                     format_duration(actions.alarm->time),
                                     explain(*actions.alarm)));
  }
  const Outcome outcome = attempt.ending.outcome;
  if (outcome == Outcome::over_limit) paragraphs.emplace_back("It did not answer in time.");
  if (outcome == Outcome::exited) paragraphs.emplace_back("It came to an end by itself.");
  if (actions.job_stopped_itself()) {
    const bool has_saved = std::ranges::any_of(
        actions.rescues, [](const ProbeMessage& one) { return one.rescue && one.rescue->saved; });
    paragraphs.emplace_back(has_saved ? "It saved its own way, and called `lowtide.stop()`."
                                      : "It called `lowtide.stop()`, but was not seen to save.");
    return passage;
  }
  // Ranks build the same objects, so the lines for one's files serve for the others'.
  const auto best = std::ranges::min_element(actions.rescues, {}, [](const ProbeMessage& one) {
    return std::tuple(!one.rank, !has_files(one), !(one.rescue && one.rescue->fault), one.rank);
  });
  std::vector<std::int64_t> other_writers;
  for (const ProbeMessage& message : actions.rescues) {
    if (!message.rank || &message == &*best) {
      tell_of_files(passage, message, attempt.rescue_folder);
    } else if (has_files(message)) {
      other_writers.push_back(*message.rank);
    }
  }
  if (!other_writers.empty()) {
    paragraphs.push_back(fmt::format("Beside those lie the files of {}, each in its folder.",
                                     numbered("rank", other_writers)));
  } else if (outcome == Outcome::rescued && best != actions.rescues.end() && best->rank > 0 &&
             !has_files(*best)) {
    paragraphs.emplace_back(
        "It halted with the other nodes. The files are with rank 0's recording.");
  }
  return passage;
}

std::string for_steps(std::int64_t steps) {
  return steps == 0 ? "" : " for " + counted(steps, "step");
}

Passage on_attempts(const std::vector<Attempt>& earlier, const Attempt& last) {
  Passage passage{.title = "Attempts"};
  Seconds duration = last.duration;
  std::int64_t steps = last.steps.value_or(0);
  for (const Attempt& attempt : earlier) {
    duration += attempt.duration;
    steps += attempt.steps.value_or(0);
  }
  passage.paragraphs.push_back(fmt::format(
      "{} took {}{}. The findings cover them all; the other figures are of the last.",
      counted(std::ssize(earlier) + 1, "attempt"), format_duration(duration), for_steps(steps)));
  const auto first = earlier.size() - std::min(earlier.size(), most_attempts_listed - 1);
  for (auto at = first; at <= earlier.size(); ++at) {
    const Attempt& attempt = at < earlier.size() ? earlier[at] : last;
    passage.code.push_back(
        fmt::format("{}. {} after {}{}, peak {}", at + 1, wording::outcome(attempt.ending),
                    format_duration(attempt.duration), for_steps(attempt.steps.value_or(0)),
                    wording::size_if_known(attempt.peak)));
  }
  return passage;
}

Passage on_fixes(const std::vector<Fix>& fixes) {
  Passage passage{.title = "Fixes"};
  for (const Fix& fix : fixes) {
    passage.paragraphs.push_back(fmt::format(
        "`{}`: {} in {}{}.{}", fix.action, counted(fix.count, "time"), format_duration(fix.seconds),
        fix.bytes ? ", giving back " + format_size(*fix.bytes) : "",
        fix.detail ? " " + *fix.detail : ""));
  }
  if (fixes.empty()) passage.paragraphs.emplace_back("`--fix` found nothing to do.");
  return passage;
}

}  // namespace

std::vector<Passage> passages_on_actions(const RunSummary& summary) {
  const Attempt last = Attempt::of(summary);
  std::vector<Passage> passages;
  if (!summary.earlier.empty()) passages.push_back(on_attempts(summary.earlier, last));
  if (summary.actions.alarm || !summary.actions.rescues.empty()) {
    passages.push_back(on_rescue(last));
  }
  if (summary.header.fix) passages.push_back(on_fixes(fixes_in(summary)));
  return passages;
}

}  // namespace lowtide
