#include "platform/linux/system_journal.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <poll.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <cctype>
#include <cmath>
#include <csignal>

#include "base/text.h"
#include "platform/clock.h"
#include "platform/file.h"

namespace lowtide::host {
namespace {

constexpr std::size_t longest_journal_line = std::size_t{16} * 1024;

std::optional<Pid> spawn_into(const Fd& output, std::vector<std::string> command) {
  std::vector<char*> arguments;
  arguments.reserve(command.size() + 1);
  for (auto& word : command) arguments.push_back(word.data());
  arguments.push_back(nullptr);

  posix_spawn_file_actions_t streams;
  ::posix_spawn_file_actions_init(&streams);
  ::posix_spawn_file_actions_adddup2(&streams, output.get(), STDOUT_FILENO);
  ::posix_spawn_file_actions_addopen(&streams, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
  ::posix_spawn_file_actions_addopen(&streams, STDERR_FILENO, "/dev/null", O_WRONLY, 0);
  Pid pid = 0;
  const int error =
      ::posix_spawnp(&pid, arguments[0], &streams, nullptr, arguments.data(), environ);
  ::posix_spawn_file_actions_destroy(&streams);
  return error == 0 ? std::optional(pid) : std::nullopt;
}

/// False if the time ran out before the end.
bool read_lines(const Fd& input, const Stopwatch& clock, Seconds patience, OomLog& log) {
  std::string line;
  std::array<char, 4096> chunk{};
  while (clock.elapsed() < patience) {
    pollfd waiting{.fd = input.get(), .events = POLLIN};
    if (::poll(&waiting, 1, 50) <= 0) continue;
    const auto size = ::read(input.get(), chunk.data(), chunk.size());
    if (size <= 0) return size == 0;
    for (const char letter : std::string_view(chunk.data(), static_cast<std::size_t>(size))) {
      if (letter == '\n') {
        log.read(parse_journal_line(std::exchange(line, {})));
      } else if (line.size() < longest_journal_line) {
        line += letter;
      }
    }
  }
  return false;
}

/// Whether it succeeded in time. If not it is killed, and not awaited: a disk may be holding it.
bool succeeds(Pid pid, const Stopwatch& clock, Seconds patience) {
  int status = 0;
  Pid ended = 0;
  while ((ended = ::waitpid(pid, &status, WNOHANG)) == 0 && clock.elapsed() < patience) {
    ::poll(nullptr, 0, 1);
  }
  if (ended == 0) ::kill(pid, SIGKILL);
  return ended != 0 && status == 0;
}

}  // namespace

LogLine parse_journal_line(std::string_view line) {
  const auto first = line.find(' ');
  const auto time = parse_decimal(line.substr(0, first));
  const auto second = line.find(' ', first + 1);
  // Without the host's name, which reports leave out.
  if (time && second != std::string_view::npos) line.remove_prefix(second + 1);
  return {time, std::string(line)};
}

std::optional<std::vector<LoggedKill>> read_journal(std::string_view boot_id, Seconds since,
                                                    Seconds until, Seconds patience) {
  std::string boot(boot_id);
  std::erase_if(boot, [](unsigned char letter) { return std::isxdigit(letter) == 0; });
  if (boot.size() != 32) return std::nullopt;

  const auto clock = Stopwatch::wall();
  Pipe output;
  const auto pid =
      spawn_into(output.write_end,
                 {"journalctl", "--no-pager", "--quiet", "--output=short-unix", "--boot=" + boot,
                  fmt::format("--since=@{:.0f}", std::max(std::floor(since), 0.0)),
                  fmt::format("--until=@{:.0f}", std::ceil(until)), "--identifier=kernel",
                  "--identifier=systemd", "--identifier=systemd-oomd", "--identifier=earlyoom"});
  output.write_end = Fd();
  if (!pid) return std::nullopt;
  OomLog log;
  const bool is_whole = read_lines(output.read_end, clock, patience, log);
  const bool answered = succeeds(*pid, clock, patience) && is_whole;
  if (!answered && !log.has_kills()) return std::nullopt;
  auto kills = log.take();
  std::erase_if(kills, [&](const LoggedKill& kill) { return kill.time && *kill.time < since; });
  return kills;
}

}  // namespace lowtide::host
