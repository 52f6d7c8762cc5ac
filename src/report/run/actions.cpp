#include <fmt/ranges.h>

#include <set>

#include <algorithm>
#include <filesystem>
#include <tuple>

#include "base/json.h"
#include "report/findings/phrases.h"
#include "report/run/run_report.h"

namespace lowtide {
namespace {

constexpr std::size_t max_attempts_listed = 12;

std::string python_load_line(const RescuedFile& file, const std::string& folder) {
  // A JSON string is also a Python string literal.
  const auto read = fmt::format("torch.load({})", lossy_json_string(folder + '/' + file.name));
  auto variable = std::filesystem::path(file.name).stem().string();
  std::ranges::replace(variable, '-', '_');
  if (file.role == "parameters") return fmt::format("{} = {}  # of no module", variable, read);
  return fmt::format("{}.load_state_dict({})  # {}", variable, read, file.type);
}

bool has_files(const ProbeMessage& message) {
  return message.rescue && !message.rescue->files.empty();
}

void add_saved_files(Section& section, const ProbeMessage& message, const std::string& folder) {
  const Rescue rescue = message.rescue.value_or(Rescue{});
  if (rescue.fault) section.paragraphs.push_back("Saving its state failed: " + *rescue.fault);
  if (rescue.files.empty()) return;
  Bytes size = 0;
  for (const RescuedFile& file : rescue.files) {
    size += file.bytes;
    section.lines.push_back(python_load_line(file, folder));
  }
  section.paragraphs.push_back(fmt::format(
      "lowtide saved {} of its state after {}.{} Build the same objects, and load them as below, "
      "or with no second copy by `lowtide.load(path, into=model)`.",
      format_size(size), format_count(message.steps, "step"),
      message.phase == "validation"
          ? " That was in a validation, so averaged weights may have been swapped in."
          : ""));
}

void add_files_of_all_ranks(Section& section, const Attempt& attempt) {
  const auto& rescues = attempt.actions.rescues;
  // Ranks build the same objects, so the lines that load one rank's files serve for all. Prefer a
  // rank that wrote files, then one that failed to, then the lowest.
  const auto shown = std::ranges::min_element(rescues, {}, [](const ProbeMessage& one) {
    return std::tuple(!one.rank, !has_files(one), !(one.rescue && one.rescue->fault), one.rank);
  });
  std::vector<std::int64_t> other_writers;
  for (const ProbeMessage& message : rescues) {
    if (!message.rank || &message == &*shown) {
      add_saved_files(section, message, attempt.rescue_folder);
    } else if (has_files(message)) {
      other_writers.push_back(*message.rank);
    }
  }
  if (!other_writers.empty()) {
    section.paragraphs.push_back(
        fmt::format("Beside those lie the files of {}, each in its folder.",
                    format_numbers("rank", other_writers)));
  } else if (attempt.ending.outcome == Outcome::rescued && shown != rescues.end() &&
             shown->rank > 0 && !has_files(*shown)) {
    section.paragraphs.emplace_back(
        "It halted with the other nodes. The files are with rank 0's recording.");
  }
}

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

Section rescue_section(const Attempt& attempt) {
  const Actions& actions = attempt.actions;
  if (!actions.alarm && actions.rescues.empty()) return {};
  Section section{.title = "Rescue"};
  auto& paragraphs = section.paragraphs;
  if (actions.alarm) {
    paragraphs.push_back(fmt::format("The job was asked to stop after {}. {}",
                                     format_duration(actions.alarm->time),
                                     describe_alarm(*actions.alarm)));
  }
  const Outcome outcome = attempt.ending.outcome;
  if (outcome == Outcome::over_limit) paragraphs.emplace_back("It did not answer in time.");
  if (outcome == Outcome::exited) paragraphs.emplace_back("It came to an end by itself.");
  if (actions.job_stopped_itself()) {
    const bool has_saved = std::ranges::any_of(
        actions.rescues, [](const ProbeMessage& one) { return one.rescue && one.rescue->saved; });
    paragraphs.emplace_back(has_saved ? "It saved its own way, and called `lowtide.stop()`."
                                      : "It called `lowtide.stop()`, but was not seen to save.");
  } else {
    add_files_of_all_ranks(section, attempt);
  }
  return section;
}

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

Section fixes_section(const std::vector<Fix>& fixes) {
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
