#include "cli/console.h"

#include "base/error.h"
#include "base/text.h"
#include "platform/terminal.h"
#include "report/messages.h"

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

}  // namespace lowtide::cli
