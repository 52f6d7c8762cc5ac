#include "cli/console.h"

#include "base/error.h"
#include "base/text.h"
#include "platform/terminal.h"
#include "report/messages.h"
#include "report/report.h"

namespace lowtide::cli {

void print_message(const std::string& text) {
  write_stderr("lowtide: " + printable(text) + '\n');
}

void print_read_problem(const ReadProblem& problem) {
  print_message(messages::read_problem(problem));
}

void print_result(std::string_view text, const char* failure) {
  if (const auto error = write_stdout(text)) throw SystemError(failure, error);
}

void show_status(std::string_view text) {
  const auto width = terminal_width();
  if (!width) return;
  if (*width > 0) text = text.substr(0, *width - 1);  // a line that wrapped could not be replaced
  write_stderr('\r' + std::string(text) + "\x1b[K");
}

trials::StatusListener status_line(const StopConditions& conditions) {
  return {.on_sample =
              [conditions](const std::optional<Sample>& sample) {
                show_status(messages::trial_status(conditions, sample));
              },
          .on_end = [] { show_status(""); }};
}

void print_closing_report(const RunHistory& history, const RunFolder& folder, ReportPage& page) {
  const Diagnosis diagnosis = diagnose(history);
  folder.leave();
  if (const auto outcome = page.finish(history.summary, diagnosis)) print_message(*outcome);
  if (const auto shared = folder.shared_with_others()) {
    print_message(messages::one_of_several_nodes(*shared));
  }
  write_stderr('\n' + closing_report(history.summary, diagnosis));
}

}  // namespace lowtide::cli
