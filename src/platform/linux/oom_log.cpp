#include "platform/linux/oom_log.h"

#include <algorithm>
#include <limits>
#include <utility>

#include "base/text.h"

namespace lowtide::host {
namespace {

constexpr auto absent = std::string_view::npos;
constexpr std::size_t most_logged_kills = 256;
constexpr std::size_t most_preamble_lines = 6;
constexpr Seconds longest_report = 30;  // a serial console prints the table of tasks slowly
constexpr Seconds longest_group_kill = 2;

bool has(std::string_view text, std::string_view part) {
  return text.find(part) != absent;
}

/// What follows `from`, up to `to` or the end.
std::optional<std::string> between(std::string_view text, std::string_view from,
                                   std::string_view to) {
  const auto start = text.find(from);
  if (start == absent) return std::nullopt;
  text.remove_prefix(start + from.size());
  return std::string(text.substr(0, text.find(to)));
}

std::optional<std::int64_t> number_after(std::string_view text, std::string_view label,
                                         std::int64_t most) {
  const auto rest = between(text, label, "\n").value_or("");
  const auto number = parse_integer(rest.substr(0, rest.find_first_not_of("0123456789")));
  return number <= most ? number : std::nullopt;
}

std::optional<Bytes> size_after(std::string_view text, std::string_view label, Bytes unit = KiB) {
  const auto count = number_after(text, label, max_bytes / unit);
  return count ? std::optional(*count * unit) : std::nullopt;
}

std::optional<Pid> pid_after(std::string_view text, std::string_view label) {
  const auto pid = number_after(text, label, std::numeric_limits<Pid>::max());
  return pid ? std::optional(static_cast<Pid>(*pid)) : std::nullopt;
}

}  // namespace

bool LoggedKill::covers(std::string_view path) const {
  if (!cgroup || cgroup->empty()) return false;
  const auto whole = std::string(path) + '/';
  return cgroup->starts_with('/') ? whole.starts_with(*cgroup + '/')
                                  : has(whole, '/' + *cgroup + '/');
}

void OomLog::read(const LogLine& line) {
  const std::string_view text = line.text;
  // The kernel rations its reports but not the victim's line, which may so come with no preamble.
  const Seconds lifetime = preamble_.whole_group ? longest_group_kill : longest_report;
  if (line.time && preamble_.time && *line.time > *preamble_.time + lifetime) preamble_ = {};

  if (has(text, "Killed process ")) {
    read_victim(line);
  } else if (has(text, "are going to be killed due to memory.oom.group")) {
    read_group_order(line);
  } else if (has(text, "sending SIGTERM to process ") || has(text, "sending SIGKILL to process ")) {
    read_earlyoom(line);
  } else if (has(text, " due to memory ") || has(text, " due to swap ") ||
             has(text, ": systemd-oomd killed ")) {
    read_oomd(line);
  } else {
    read_summary(line);
  }
}

void OomLog::read_summary(const LogLine& line) {
  using Scope = LoggedKill::Scope;
  const std::string_view text = line.text;
  if (has(text, " invoked oom-killer")) {  // it names who asked for memory, not the victim
    preamble_ = {};
  } else if (has(text, "memory: usage ") && has(text, "kB, limit ")) {
    preamble_.limit = size_after(text, "kB, limit ");
  } else if (has(text, "oom-kill:constraint=")) {
    preamble_.cgroup = between(text, ",oom_memcg=", ",task_memcg=");
    preamble_.victim_cgroup = between(text, ",task_memcg=", ",task=");
    if (has(text, ",global_oom")) preamble_.scope = Scope::machine;
  } else if (has(text, " killed as a result of limit of ")) {  // before Linux 5.0
    preamble_.cgroup = between(text, " as a result of limit of ", "\n");
    preamble_.victim_cgroup = between(text, "Task in ", " killed as a result");
  } else if (has(text, ": Kill process ")) {  // the same; a child of that one may be the victim
    preamble_.scope = has(text, "Memory cgroup out of memory") ? Scope::cgroup : Scope::machine;
  } else {
    return;
  }
  preamble_.time = line.time;
  if (preamble_.lines.size() < most_preamble_lines) preamble_.lines.push_back(line.text);
}

void OomLog::read_victim(const LogLine& line) {
  const std::string_view text = line.text;
  LoggedKill kill = preamble_;
  if (!preamble_.whole_group) preamble_ = {};
  kill.time = line.time;
  kill.pid = pid_after(text, "Killed process ");
  // The name may itself hold spaces and parentheses.
  const auto open = text.find('(', text.find("Killed process "));
  const auto close = text.rfind(')', text.rfind("total-vm:"));
  if (!kill.pid || close == absent || open > close) return;
  kill.name = text.substr(open + 1, close - open - 1);
  kill.bytes = plus(size_after(text.substr(close), "anon-rss:"),
                    size_after(text.substr(close), "shmem-rss:"));
  if (kill.cgroup || has(text, "Memory cgroup out of memory")) {
    kill.scope = LoggedKill::Scope::cgroup;
  } else if (has(text, "Out of memory")) {
    kill.scope = LoggedKill::Scope::machine;
  }
  kill.lines.push_back(line.text);
  keep(std::move(kill));
}

/// This follows the first victim's line, and the rest of the group's follow it.
void OomLog::read_group_order(const LogLine& line) {
  preamble_ = {.time = line.time, .whole_group = true};
  if (!kills_.empty() && kills_.back().by == LoggedKill::By::kernel) {
    LoggedKill& first = kills_.back();
    first.whole_group = true;
    first.lines.push_back(line.text);
    preamble_.cgroup = first.cgroup;
    preamble_.limit = first.limit;
  }
  preamble_.victim_cgroup = between(line.text, "Tasks in ", " are going to be killed");
}

void OomLog::read_earlyoom(const LogLine& line) {
  // Later releases end the line with the victim's arguments, which are not ours to record.
  const auto text = line.text.substr(0, line.text.find(", cmdline \""));
  const auto pid = pid_after(text, " to process ");
  if (!pid) return;
  keep({.by = LoggedKill::By::earlyoom,
        .time = line.time,
        .pid = pid,
        .name = between(text, " \"", "\": ").value_or(""),
        .bytes = size_after(text, "VmRSS ", MiB),
        .scope = LoggedKill::Scope::machine,
        .lines = {text}});
}

void OomLog::read_oomd(const LogLine& line) {
  const std::string_view text = line.text;
  auto cgroup = between(text, "Killed /", " due to ");
  if (!cgroup) cgroup = between(text, "Marked /", " for killing due to ");
  if (cgroup) cgroup->insert(0, "/");
  // The service manager's own line is the only one that an ordinary user may read.
  const auto before = split(text.substr(0, text.find(": systemd-oomd killed ")));
  if (has(text, ": systemd-oomd killed ") && !before.empty()) cgroup = before.back();
  if (!cgroup) return;
  keep({.by = LoggedKill::By::systemd_oomd,
        .time = line.time,
        .cgroup = cgroup,
        .whole_group = true,
        .lines = {line.text}});
}

void OomLog::keep(LoggedKill kill) {
  const auto is_same = [&](const LoggedKill& other) {
    return kill.pid && other.pid == kill.pid && other.by == kill.by && other.name == kill.name;
  };
  if (std::ranges::any_of(kills_, is_same)) return;
  if (kills_.size() == most_logged_kills) kills_.erase(kills_.begin());
  kills_.push_back(std::move(kill));
}

std::vector<LoggedKill> OomLog::take() {
  return std::exchange(kills_, {});
}

}  // namespace lowtide::host
