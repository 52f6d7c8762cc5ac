// Reads the two logs that name OOM victims: the kernel's, and systemd's journal.

#include <fcntl.h>
#include <fmt/format.h>
#include <poll.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <cctype>
#include <cerrno>
#include <chrono>
#include <cmath>
#include <csignal>

#include "platform/clock.h"
#include "platform/linux/children/starting.h"
#include "platform/linux/file_descriptor.h"
#include "platform/linux/oom/log_parser.h"
#include "platform/oom_kills.h"

namespace lowtide {
namespace {

constexpr int max_records_per_read = 200'000;  // a flood of messages must not stall the watcher

constexpr std::size_t max_journal_line = std::size_t{16} * 1024;

Seconds time_of_boot() {
  using namespace std::chrono;
  return duration<Seconds>(system_clock::now().time_since_epoch() -
                           steady_clock::now().time_since_epoch())
      .count();
}

std::optional<Pid> spawn_with_stdout(const File& output, const std::vector<std::string>& command) {
  const auto arguments = as_c_strings(command);

  posix_spawn_file_actions_t streams;
  ::posix_spawn_file_actions_init(&streams);
  ::posix_spawn_file_actions_adddup2(&streams, fd_of(output), STDOUT_FILENO);
  ::posix_spawn_file_actions_addopen(&streams, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
  ::posix_spawn_file_actions_addopen(&streams, STDERR_FILENO, "/dev/null", O_WRONLY, 0);
  Pid pid = 0;
  const int error =
      ::posix_spawnp(&pid, arguments[0], &streams, nullptr, arguments.data(), environ);
  ::posix_spawn_file_actions_destroy(&streams);
  return error == 0 ? std::optional(pid) : std::nullopt;
}

/// False if reading failed or timed out.
bool parse_until_end(const File& input, const Stopwatch& clock, Seconds timeout,
                     OomLogParser& parser) {
  std::string line;
  std::array<char, 4096> chunk{};
  while (clock.elapsed() < timeout) {
    pollfd waiting{.fd = fd_of(input), .events = POLLIN};
    if (::poll(&waiting, 1, 50) <= 0) continue;
    const auto size = ::read(fd_of(input), chunk.data(), chunk.size());
    if (size <= 0) return size == 0;
    for (const char c : std::string_view(chunk.data(), static_cast<std::size_t>(size))) {
      if (c == '\n') {
        parser.read(parse_journal_line(std::exchange(line, {})));
      } else if (line.size() < max_journal_line) {
        line += c;
      }
    }
  }
  return false;
}

/// On a timeout the child is killed but not awaited, since it may be stuck on a disk.
bool wait_for_success(Pid pid, const Stopwatch& clock, Seconds timeout) {
  int status = 0;
  Pid ended = 0;
  while ((ended = ::waitpid(pid, &status, WNOHANG)) == 0 && clock.elapsed() < timeout) {
    ::poll(nullptr, 0, 1);
  }
  if (ended == 0) ::kill(pid, SIGKILL);
  return ended != 0 && status == 0;
}

}  // namespace

struct KernelOomLog::Native {
  File kmsg;
  OomLogParser parser;
};

KernelOomLog::KernelOomLog(const fs::path& root) : native_(std::make_shared<Native>()) {
  File kmsg(root / "dev/kmsg", OpenMode::read);
  // Some containers put /dev/null or a terminal there. The real device refuses a non-zero offset.
  if (kmsg && ::isatty(fd_of(kmsg)) == 0 && ::lseek(fd_of(kmsg), 1, SEEK_SET) < 0) {
    native_->kmsg = std::move(kmsg);
  }
}

bool KernelOomLog::is_readable() const {
  return static_cast<bool>(native_->kmsg);
}

void KernelOomLog::skip_to_end() {
  if (is_readable()) ::lseek(fd_of(native_->kmsg), 0, SEEK_END);
}

bool KernelOomLog::read_new_lines() {
  if (!is_readable()) return false;
  std::array<char, 8192> record{};  // a read gives one record, and fails if that does not fit
  for (int count = 0; count < max_records_per_read; ++count) {
    const auto size = ::read(fd_of(native_->kmsg), record.data(), record.size());
    if (size < 0 && errno == EPIPE) continue;  // the kernel overwrote some unread records
    if (size <= 0) break;
    const std::string_view text(record.data(), static_cast<std::size_t>(size));
    if (const auto line = parse_kernel_record(text, time_of_boot())) native_->parser.read(*line);
  }
  return native_->parser.has_kills();
}

std::vector<LoggedKill> KernelOomLog::take_kills() {
  return native_->parser.take_kills();
}

std::optional<std::vector<LoggedKill>> read_journal_kills(std::string_view boot_id, Seconds since,
                                                          Seconds until, Seconds timeout) {
  std::string boot(boot_id);
  std::erase_if(boot, [](unsigned char c) { return std::isxdigit(c) == 0; });
  if (boot.size() != 32) return std::nullopt;

  const auto clock = Stopwatch::wall();
  Pipe output;
  const auto pid = spawn_with_stdout(
      output.write_end,
      {"journalctl", "--no-pager", "--quiet", "--output=short-unix", "--boot=" + boot,
       fmt::format("--since=@{:.0f}", std::max(std::floor(since), 0.0)),
       fmt::format("--until=@{:.0f}", std::ceil(until)), "--identifier=kernel",
       "--identifier=systemd", "--identifier=systemd-oomd", "--identifier=earlyoom"});
  output.write_end = File();
  if (!pid) return std::nullopt;
  OomLogParser parser;
  const bool read_to_end = parse_until_end(output.read_end, clock, timeout, parser);
  const bool succeeded = wait_for_success(*pid, clock, timeout) && read_to_end;
  if (!succeeded && !parser.has_kills()) return std::nullopt;
  auto kills = parser.take_kills();
  std::erase_if(kills, [&](const LoggedKill& kill) { return kill.time && *kill.time < since; });
  return kills;
}

}  // namespace lowtide
