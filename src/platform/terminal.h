#pragma once

#include <cstddef>
#include <optional>
#include <string_view>
#include <system_error>

namespace lowtide {

/// Both are unbuffered. A failure to write to stderr is ignored, since it cannot be reported.
void write_stderr(std::string_view text);
[[nodiscard]] std::error_code write_stdout(std::string_view text);

/// Columns of the terminal behind stderr: nothing if there is no terminal, 0 if it has no size.
std::optional<std::size_t> terminal_width();

struct TerminalSize {
  std::size_t columns = 0;  // both are 0 if the terminal has no size
  std::size_t rows = 0;
};

/// Nothing unless stdout is a terminal.
std::optional<TerminalSize> stdout_size();

/// If stdin, stdout or stderr is closed, keeps a file that is opened later from taking its place.
/// Child processes still find the stream closed.
void reserve_standard_streams();

/// A shell abandons its loop or script only if Ctrl-C killed its child, so under a shell this does
/// not return. The shell then shows 130 itself.
void pass_on_ctrl_c();

}  // namespace lowtide
