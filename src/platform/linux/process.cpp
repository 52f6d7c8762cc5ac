#include "platform/linux/process.h"

#include <sys/wait.h>
#include <unistd.h>

#include <climits>

#include <algorithm>

#include "base/text.h"

namespace lowtide::host {
namespace {

constexpr std::uint64_t forked_without_exec = 0x40;  // PF_FORKNOEXEC in linux/sched.h
constexpr std::uint64_t exiting = 0x4;               // PF_EXITING
constexpr std::size_t exit_status_field = 49;        // of `stat`, counted from the state

std::optional<int> fatal_signal_in(const std::vector<std::string_view>& stat, std::uint64_t flags) {
  if ((flags & exiting) == 0 || stat.size() <= exit_status_field) return std::nullopt;
  const auto status = static_cast<int>(parse_integer(stat[exit_status_field]).value_or(0));
  return WIFSIGNALED(status) ? WTERMSIG(status) : 0;
}

std::vector<std::string> read_strings(const fs::path& path) {
  const auto text = read_file(path).value_or("");
  const auto strings = split(text, std::string_view("\0", 1));
  return {strings.begin(), strings.end()};
}

}  // namespace

fs::path process_folder(const fs::path& root, Pid pid) {
  return root / "proc" / std::to_string(pid);
}

std::optional<Identity> read_identity(const fs::path& root, Pid pid) {
  const auto stat = read_file(process_folder(root, pid) / "stat");
  if (!stat) return std::nullopt;
  // The name may itself hold spaces and parentheses.
  const auto open = stat->find('(');
  const auto close = stat->rfind(')');
  if (close == std::string::npos || open > close) return std::nullopt;
  const auto fields = split(std::string_view(*stat).substr(close + 1));
  if (fields.size() < 7) return std::nullopt;
  const auto parent = parse_integer(fields[1]);
  const auto flags = parse_integer(fields[6]);
  if (!parent || !flags) return std::nullopt;
  return Identity{
      .name = stat->substr(open + 1, close - open - 1),
      .parent = static_cast<Pid>(*parent),
      .dead = fields[0] == "Z" || fields[0] == "X",
      .forked = (static_cast<std::uint64_t>(*flags) & forked_without_exec) != 0,
      .fatal_signal = fatal_signal_in(fields, static_cast<std::uint64_t>(*flags)),
  };
}

std::optional<Status> read_status(const fs::path& root, Pid pid) {
  const auto text = read_file(process_folder(root, pid) / "status");
  const auto resident = text ? keyed_number(*text, "VmRSS:") : std::nullopt;
  if (!text || !resident) return std::nullopt;
  Status status{.high_water = keyed_number(*text, "VmHWM:"),
                .swap = keyed_number(*text, "VmSwap:")};
  const auto anonymous = keyed_number(*text, "RssAnon:");
  const auto shared = keyed_number(*text, "RssShmem:");
  const auto file = keyed_number(*text, "RssFile:");
  // Sandboxes such as gVisor give no split, and their statm calls it all anonymous too.
  status.rss = anonymous && shared && file ? MemorySplit{*anonymous, *shared, *file}
                                           : MemorySplit{.anonymous = *resident};
  return status;
}

std::optional<Bytes> read_transferred(const fs::path& root, Pid pid) {
  const auto text = read_file(process_folder(root, pid) / "io").value_or("");
  return plus(keyed_number(text, "rchar:"), keyed_number(text, "wchar:"));
}

std::optional<std::int64_t> read_descriptor_limit(const fs::path& root, Pid pid) {
  constexpr std::string_view label = "Max open files";
  const auto text = read_file(process_folder(root, pid) / "limits").value_or("");
  const auto at = text.find(label);
  if (at == std::string::npos) return std::nullopt;
  const auto words = split(std::string_view(text).substr(at + label.size()));
  return words.empty() ? std::nullopt : parse_integer(words.front());
}

bool is_fork_server(const fs::path& root, Pid pid) {
  return std::ranges::any_of(read_command(root, pid), [](const std::string& word) {
    return word.find("from multiprocessing.forkserver import main") != std::string::npos;
  });
}

bool is_in_pid_namespace(const fs::path& root) {
  std::error_code error;
  const auto name = fs::read_symlink(root / "proc/self/ns/pid", error);
  return !error && name != "pid:[4026531836]";  // PROC_PID_INIT_INO
}

std::vector<std::string> read_command(const fs::path& root, Pid pid) {
  return read_strings(process_folder(root, pid) / "cmdline");
}

std::vector<std::string> read_environment(const fs::path& root, Pid pid) {
  return read_strings(process_folder(root, pid) / "environ");
}

std::optional<std::int64_t> read_rank(const fs::path& root, Pid pid) {
  constexpr std::string_view prefix = "RANK=";
  std::optional<std::int64_t> rank;
  bool is_local_rank = false;  // cluster schedulers give the launcher itself a RANK, but not this
  for (const std::string_view variable : read_environment(root, pid)) {
    if (variable.starts_with(prefix)) rank = parse_integer(variable.substr(prefix.size()));
    is_local_rank = is_local_rank || variable.starts_with("LOCAL_RANK=");
  }
  return is_local_rank && rank >= 0 && rank <= INT_MAX ? rank : std::nullopt;
}

ResidentGauge::ResidentGauge(const fs::path& root, Pid pid)
    : statm_(open_for_reading(process_folder(root, pid) / "statm")) {}

std::optional<Resident> ResidentGauge::read() const {
  static const Bytes page = ::sysconf(_SC_PAGESIZE);
  const auto text = reread(statm_).value_or("");
  const auto pages = split(text);
  if (pages.size() < 3 || pages[0] == "0") return std::nullopt;  // a zombie reads all zeros
  const auto resident = parse_integer(pages[1]);
  const auto backed = parse_integer(pages[2]);
  if (!resident || !backed) return std::nullopt;
  return Resident{.anonymous = (*resident - *backed) * page, .backed = *backed * page};
}

}  // namespace lowtide::host
