#include "platform/terminal.h"

#include <algorithm>

#include "platform/windows/win32.h"

namespace lowtide {
namespace {

/// A console gets UTF-16, so that its code page does not matter. Anything else gets UTF-8.
std::error_code write_stream(DWORD which, std::string_view text) {
  HANDLE stream = ::GetStdHandle(which);
  DWORD written = 0;
  if (DWORD mode = 0; ::GetConsoleMode(stream, &mode)) {
    const std::wstring wide = widen(text);
    return error_from(
        ::WriteConsoleW(stream, wide.data(), static_cast<DWORD>(wide.size()), &written, nullptr));
  }
  for (; !text.empty(); text.remove_prefix(written)) {
    if (!::WriteFile(stream, text.data(), static_cast<DWORD>(text.size()), &written, nullptr)) {
      return last_error();
    }
  }
  return {};
}

/// A console counts as a terminal only once it obeys escape sequences.
std::optional<TerminalSize> console_size(DWORD which) {
  HANDLE stream = ::GetStdHandle(which);
  DWORD mode = 0;
  CONSOLE_SCREEN_BUFFER_INFO screen{};
  if (!::GetConsoleMode(stream, &mode) || !::GetConsoleScreenBufferInfo(stream, &screen) ||
      !::SetConsoleMode(stream, mode | ENABLE_VIRTUAL_TERMINAL_PROCESSING)) {
    return std::nullopt;
  }
  const SMALL_RECT& window = screen.srWindow;
  return TerminalSize{static_cast<std::size_t>(window.Right - window.Left + 1),
                      static_cast<std::size_t>(window.Bottom - window.Top + 1)};
}

}  // namespace

void write_stderr(std::string_view text) {
  write_stream(STD_ERROR_HANDLE, text);
}

std::error_code write_stdout(std::string_view text) {
  return write_stream(STD_OUTPUT_HANDLE, text);
}

std::optional<std::size_t> terminal_width() {
  const auto size = console_size(STD_ERROR_HANDLE);
  return size ? std::optional(size->columns) : std::nullopt;
}

std::optional<TerminalSize> stdout_size() {
  return console_size(STD_OUTPUT_HANDLE);
}

void reserve_standard_streams() {}  // a new file never takes a standard handle's place

void pass_on_ctrl_c() {
  ::ExitProcess(STATUS_CONTROL_C_EXIT);
}

}  // namespace lowtide
