#include "report/endings/ending_writer.h"

#include <fmt/ranges.h>

#include "base/text.h"
#include "report/findings/phrases.h"

namespace lowtide {
namespace {

std::string describe_thrashing(const Thrashing& thrashing) {
  return fmt::format(
      "Memory was thrashing from {} to {}: tasks waited for it up to {:.0f}% of the time, about {} "
      "in all.",
      format_duration(thrashing.from), format_duration(thrashing.to), thrashing.peak,
      format_duration(thrashing.stalled));
}

}  // namespace

EndingWriter::EndingWriter(const Explanation& explanation) : explanation_(explanation) {
  std::visit([this](const auto& of_ending) { write(of_ending); }, explanation.evidence);
  if (explanation.survived_kill) write_aside(*explanation.survived_kill);
  if (explanation.thrashing) evidence("{}", describe_thrashing(*explanation.thrashing));
}

void EndingWriter::write(const Thrashing& thrashing) {
  text.summary = describe_thrashing(thrashing);
  evidence(
      "That is the kernel's pressure figure for the job's cgroup or, if that has none, for the "
      "machine.");
  if (const auto swap = thrashing.swap.value_or(0); swap >= MiB) {
    evidence("Up to {} of the job was in swap.", format_size(swap));
  }
  if (explanation_.last_reading) evidence("{}", last_reading());
  remedy(
      "What is in use does not fit, so pages are dropped and read back. Give the job more memory, "
      "or make it need less. `--rescue` saves it when stalls last.");
}

void EndingWriter::write_exception(const ExceptionInfo& exception) {
  auto moment = format_moment(explanation_.place.value_or(Place{}), explanation_.raised.time);
  if (explanation_.raised.is_phase_inferred) moment.replace(0, 2, "in or just after");
  summary("`{}` ended {} {}{}{}.", exception.type,
          format_victim(explanation_.victim.value_or(Victim{})), moment,
          exception.line ? fmt::format(", at `{}`", *exception.line) : "",
          exception.function ? fmt::format(" in `{}`", *exception.function) : "");
  quote(exception);
}

void EndingWriter::quote(const ExceptionInfo& exception) {
  // A launcher's message holds a whole traceback, whose last lines matter most.
  constexpr std::size_t lines_at_each_end = 3;
  const auto message = exception.type + (exception.message.empty() ? "" : ": ") + exception.message;
  const auto lines = split(message, "\n");
  auto& quotes = text.quotes;
  quotes.assign(lines.begin(), lines.end());
  if (quotes.size() > (2 * lines_at_each_end) + 1) {
    quotes.erase(quotes.begin() + lines_at_each_end + 1, quotes.end() - lines_at_each_end);
    quotes[lines_at_each_end] = "...";
  }
  if (!exception.causes.empty()) {
    const auto& root = exception.causes.back();
    quotes.push_back("after " + root.substr(0, root.find('\n')));
  }
}

std::string EndingWriter::last_reading() const {
  if (!explanation_.last_reading) return {};
  const auto& [total, room] = *explanation_.last_reading;
  return fmt::format("At the last reading the job held {}{}.", format_size(total),
                     room ? fmt::format(", with room for {} more", format_size(*room)) : "");
}

std::string format_victim(const Victim& victim) {
  std::string text = "a process of the job";
  if (victim.role == Role::trainer) text = "the trainer";
  if (victim.role == Role::worker) text = "a loader worker";
  if (victim.rank) {
    text += fmt::format(" {} rank {}", victim.role == Role::other ? "in" : "of", *victim.rank);
  }
  std::vector<std::string> details;
  if (!victim.name.empty()) details.push_back('`' + victim.name + '`');
  if (victim.pid) details.push_back(fmt::format("pid {}", *victim.pid));
  return details.empty() ? text : fmt::format("{} ({})", text, fmt::join(details, ", "));
}

EndingText text_of(const Explanation& explanation) {
  return EndingWriter(explanation).text;
}

}  // namespace lowtide
