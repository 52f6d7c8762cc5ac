#include "report/endings/endings.h"

#include <fmt/ranges.h>

#include "base/text.h"
#include "report/findings/phrases.h"

namespace lowtide {

std::string format_victim(const Victim& victim, const Wording& wording) {
  std::string text = "a process of the job";
  if (victim.role == Role::trainer) text = wording.trains ? "the trainer" : "the main process";
  if (victim.role == Role::worker) text = "a loader worker";
  if (victim.rank) {
    text += fmt::format(" {} rank {}", victim.role == Role::other ? "in" : "of", *victim.rank);
  }
  std::vector<std::string> details;
  if (!victim.name.empty()) details.push_back('`' + victim.name + '`');
  if (victim.pid) details.push_back(fmt::format("pid {}", *victim.pid));
  return details.empty() ? text : fmt::format("{} ({})", text, fmt::join(details, ", "));
}

std::string EndingWriter::moment() const {
  auto phrase = format_moment_plainly(explanation.place.value_or(Place{}), explanation.failure_time,
                                      explanation.wording);
  if (explanation.is_phase_inferred && phrase.starts_with("during ")) {
    phrase.insert(phrase.find(' '), " or just after");
  }
  return phrase;
}

void EndingWriter::quote_exception() {
  if (!explanation.failure) return;
  const ExceptionInfo& exception = *explanation.failure;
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

bool EndingWriter::write_exception() {
  if (!explanation.failure) return false;
  const ExceptionInfo& exception = *explanation.failure;
  auto when = format_moment(explanation.place.value_or(Place{}), explanation.failure_time,
                            explanation.wording);
  if (explanation.is_phase_inferred) when.replace(0, 2, "in or just after");
  evidence("`{}` ended {} {}{}{}.", exception.type,
           exception.in_cell
               ? "the cell"
               : format_victim(explanation.victim.value_or(Victim{}), explanation.wording),
           when, exception.line ? fmt::format(", at `{}`", *exception.line) : "",
           exception.function ? fmt::format(" in `{}`", *exception.function) : "");
  quote_exception();
  return true;
}

void EndingWriter::write_last_reading() {
  if (!explanation.last_reading) return;
  const auto& [total, room] = *explanation.last_reading;
  evidence("At the last reading the job held {}{}.", format_size(total),
           room ? fmt::format(", with room for {} more", format_size(*room)) : "");
}

CauseText text_of(const Explanation& explanation) {
  EndingWriter out{.explanation = explanation};
  std::visit([&](const auto& of_ending) { write(out, of_ending); }, explanation.evidence);
  if (explanation.survived_kill) write_kill_beside(out, *explanation.survived_kill);
  if (explanation.commit && explanation.cause != EndingCause::commit_limit) {
    write_commit_beside(out, *explanation.commit);
  }
  if (explanation.thrashing) out.evidence("{}", describe_thrashing(*explanation.thrashing));
  for (std::string& sentence : out.text.evidence) {
    // In a notebook, "the kernel" is Jupyter's.
    constexpr std::string_view kernel = "The kernel's";
    if (explanation.wording.is_notebook && sentence.starts_with(kernel)) {
      sentence.replace(0, kernel.size(), "Linux's");
    }
  }
  return out.text;
}

}  // namespace lowtide
