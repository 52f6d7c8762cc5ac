#include "platform/terminal.h"

#include <fcntl.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <csignal>

#include "platform/linux/file_descriptor.h"
#include "platform/linux/signals.h"

namespace lowtide {

void write_stderr(std::string_view text) {
  write_all(STDERR_FILENO, text);
}

std::error_code write_stdout(std::string_view text) {
  return write_all(STDOUT_FILENO, text) ? std::error_code() : last_error();
}

std::optional<std::size_t> terminal_width() {
  winsize size{};
  if (::ioctl(STDERR_FILENO, TIOCGWINSZ, &size) != 0) return std::nullopt;
  return size.ws_col;
}

std::optional<TerminalSize> stdout_size() {
  winsize size{};
  if (::ioctl(STDOUT_FILENO, TIOCGWINSZ, &size) != 0) return std::nullopt;
  return TerminalSize{size.ws_col, size.ws_row};
}

void reserve_standard_streams() {
  for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; ++fd) {
    if (::fcntl(fd, F_GETFD) < 0) ::open("/dev/null", O_RDONLY | O_CLOEXEC);
  }
}

void pass_on_ctrl_c() {
  const bool has_shell_above = ::getsid(0) != ::getpid();
  if (has_shell_above) raise_unblocked(SIGINT);
}

}  // namespace lowtide
