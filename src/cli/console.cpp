#include "cli/console.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "base/error.h"
#include "base/text.h"
#include "monitor/supervise/signals.h"
#include "platform/file.h"

namespace lowtide::cli {

void print(std::string_view text) {
  write_all(STDERR_FILENO, text);
}

void say(const std::string& text) {
  print("lowtide: " + printable(text) + '\n');
}

void give_result(std::string_view text) {
  if (!write_all(STDOUT_FILENO, text)) throw SystemError("cannot write the result", errno);
}

void show_status(std::string_view text) {
  winsize screen{};
  if (::ioctl(STDERR_FILENO, TIOCGWINSZ, &screen) != 0) return;
  if (screen.ws_col > 0) text = text.substr(0, screen.ws_col - 1U);  // a wrapped line would stay
  print(fmt::format("\r{}\x1b[K", text));
}

void ProgressBar::show(Bytes done, Bytes total) {
  if (total == 0 || ::isatty(STDERR_FILENO) == 0) return;
  constexpr Bytes width = 30;
  const std::string filled(static_cast<std::size_t>(width * done / total), '#');
  print(fmt::format("\r[{:<{}}] {} of {}\x1b[K", filled, width, format_size(done),
                    format_size(total)));
  is_shown_ = true;
}

void ProgressBar::clear() {
  if (std::exchange(is_shown_, false)) print("\r\x1b[K");
}

void pass_on_ctrl_c() {
  const bool has_shell_above = ::getsid(0) != ::getpid();
  if (has_shell_above) Signals::suffer(SIGINT);
}

void reserve_standard_descriptors() {
  for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; ++fd) {
    // It closes on exec, so the job still finds it closed.
    if (::fcntl(fd, F_GETFD) < 0) ::open("/dev/null", O_RDONLY | O_CLOEXEC);
  }
}

}  // namespace lowtide::cli
