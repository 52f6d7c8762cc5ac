#pragma once

#include <string>
#include <string_view>

#include "monitor/runs/replay.h"

/// lowtide's own messages go to stderr: stdout belongs to the job, or to a command's result.
namespace lowtide::cli {

/// One line after "lowtide: ", whatever the text holds.
void print_message(const std::string& text);

void print_read_problem(const ReadProblem& problem);

/// Writes to stdout. Throws SystemError, with `failure` as the start of its message.
void print_result(std::string_view text, const char* failure = "cannot write the result");

/// Replaces the last line, if stderr is a terminal. An empty text clears the line.
void show_status(std::string_view text);

}  // namespace lowtide::cli
