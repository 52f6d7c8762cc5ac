#include "platform/linux/oom/log_parser.h"

#include <algorithm>
#include <limits>

#include "base/text.h"

namespace lowtide {
namespace {

constexpr std::int64_t first_user_priority = 8;  // programs log with a non-zero facility
constexpr std::size_t max_logged_kills = 256;
constexpr std::size_t max_preamble_lines = 6;
constexpr Seconds max_report_time = 30;  // a serial console prints the table of tasks slowly
constexpr Seconds max_group_kill_time = 2;

bool has_text(std::string_view text, std::string_view part) {
  return text.find(part) != std::string_view::npos;
}

/// What follows `from`, up to `to` or the end.
std::optional<std::string> text_between(std::string_view text, std::string_view from,
                                        std::string_view to) {
  const auto start = text.find(from);
  if (start == std::string_view::npos) return std::nullopt;
  text.remove_prefix(start + from.size());
  return std::string(text.substr(0, text.find(to)));
}

std::optional<std::int64_t> number_after(std::string_view text, std::string_view label,
                                         std::int64_t max) {
  const auto rest = text_between(text, label, "\n").value_or("");
  const auto number = parse_integer(rest.substr(0, rest.find_first_not_of("0123456789")));
  return number <= max ? number : std::nullopt;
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

std::optional<LogLine> parse_kernel_record(std::string_view record, Seconds boot_time) {
  // "priority,sequence,microseconds,flags;text", and then lines of properties
  const auto semicolon = record.find(';');
  if (semicolon == std::string_view::npos) return std::nullopt;
  const auto fields = split(record.substr(0, semicolon), ",");
  if (fields.size() < 3) return std::nullopt;
  const auto priority = parse_integer(fields[0]);
  const auto microseconds = parse_integer(fields[2]);
  if (!priority || !microseconds || *priority >= first_user_priority) return std::nullopt;
  const auto text = record.substr(semicolon + 1);
  return LogLine{boot_time + (static_cast<Seconds>(*microseconds) / 1e6),
                 std::string(text.substr(0, text.find('\n')))};
}

LogLine parse_journal_line(std::string_view line) {
  const auto first = line.find(' ');
  const auto time = parse_decimal(line.substr(0, first));
  const auto second = line.find(' ', first + 1);
  // Drop the time and the host name, which reports leave out.
  if (time && second != std::string_view::npos) line.remove_prefix(second + 1);
  return {time, std::string(line)};
}

void OomLogParser::read(const LogLine& line) {
  const std::string_view text = line.text;
  // The kernel rate-limits its reports but not the victim's line, so a stale preamble must expire.
  const Seconds lifetime = preamble_.whole_group ? max_group_kill_time : max_report_time;
  if (line.time && preamble_.time && *line.time > *preamble_.time + lifetime) preamble_ = {};

  if (has_text(text, "Killed process ")) {
    read_victim(line);
  } else if (has_text(text, "are going to be killed due to memory.oom.group")) {
    read_group_kill(line);
  } else if (has_text(text, "sending SIGTERM to process ") ||
             has_text(text, "sending SIGKILL to process ")) {
    read_earlyoom(line);
  } else if (has_text(text, " due to memory ") || has_text(text, " due to swap ") ||
             has_text(text, ": systemd-oomd killed ")) {
    read_oomd(line);
  } else {
    read_preamble(line);
  }
}

void OomLogParser::read_preamble(const LogLine& line) {
  using Scope = LoggedKill::Scope;
  const std::string_view text = line.text;
  if (has_text(text, " invoked oom-killer")) {  // names the allocating process, not the victim
    preamble_ = {};
  } else if (has_text(text, "memory: usage ") && has_text(text, "kB, limit ")) {
    preamble_.limit = size_after(text, "kB, limit ");
  } else if (has_text(text, "oom-kill:constraint=")) {
    preamble_.cgroup = text_between(text, ",oom_memcg=", ",task_memcg=");
    preamble_.victim_cgroup = text_between(text, ",task_memcg=", ",task=");
    if (has_text(text, ",global_oom")) preamble_.scope = Scope::machine;
  } else if (has_text(text, " killed as a result of limit of ")) {  // before Linux 5.0
    preamble_.cgroup = text_between(text, " as a result of limit of ", "\n");
    preamble_.victim_cgroup = text_between(text, "Task in ", " killed as a result");
  } else if (has_text(text, ": Kill process ")) {  // also before 5.0; a child may die in its place
    preamble_.scope =
        has_text(text, "Memory cgroup out of memory") ? Scope::cgroup : Scope::machine;
  } else {
    return;
  }
  preamble_.time = line.time;
  if (preamble_.lines.size() < max_preamble_lines) preamble_.lines.push_back(line.text);
}

void OomLogParser::read_victim(const LogLine& line) {
  const std::string_view text = line.text;
  LoggedKill kill = preamble_;
  if (!preamble_.whole_group) preamble_ = {};
  kill.time = line.time;
  kill.pid = pid_after(text, "Killed process ");
  // The name may itself hold spaces and parentheses.
  const auto open = text.find('(', text.find("Killed process "));
  const auto close = text.rfind(')', text.rfind("total-vm:"));
  if (!kill.pid || close == std::string_view::npos || open > close) return;
  kill.name = text.substr(open + 1, close - open - 1);
  kill.bytes = sum_known(size_after(text.substr(close), "anon-rss:"),
                         size_after(text.substr(close), "shmem-rss:"));
  if (kill.cgroup || has_text(text, "Memory cgroup out of memory")) {
    kill.scope = LoggedKill::Scope::cgroup;
  } else if (has_text(text, "Out of memory")) {
    kill.scope = LoggedKill::Scope::machine;
  }
  kill.lines.push_back(line.text);
  add(std::move(kill));
}

/// This line comes after the first victim's line, and before those of the rest of the group.
void OomLogParser::read_group_kill(const LogLine& line) {
  preamble_ = {.time = line.time, .whole_group = true};
  if (!kills_.empty() && kills_.back().by == LoggedKill::By::kernel) {
    LoggedKill& first = kills_.back();
    first.whole_group = true;
    first.lines.push_back(line.text);
    preamble_.cgroup = first.cgroup;
    preamble_.limit = first.limit;
  }
  preamble_.victim_cgroup = text_between(line.text, "Tasks in ", " are going to be killed");
}

void OomLogParser::read_earlyoom(const LogLine& line) {
  // Later releases end the line with the victim's arguments, which may hold secrets.
  const auto text = line.text.substr(0, line.text.find(", cmdline \""));
  const auto pid = pid_after(text, " to process ");
  if (!pid) return;
  add({.by = LoggedKill::By::earlyoom,
       .time = line.time,
       .pid = pid,
       .name = text_between(text, " \"", "\": ").value_or(""),
       .bytes = size_after(text, "VmRSS ", MiB),
       .scope = LoggedKill::Scope::machine,
       .lines = {text}});
}

void OomLogParser::read_oomd(const LogLine& line) {
  const std::string_view text = line.text;
  auto cgroup = text_between(text, "Killed /", " due to ");
  if (!cgroup) cgroup = text_between(text, "Marked /", " for killing due to ");
  if (cgroup) cgroup->insert(0, "/");
  // The service manager's own line is the only one that an ordinary user may read.
  const auto before = split(text.substr(0, text.find(": systemd-oomd killed ")));
  if (has_text(text, ": systemd-oomd killed ") && !before.empty()) cgroup = before.back();
  if (!cgroup) return;
  add({.by = LoggedKill::By::systemd_oomd,
       .time = line.time,
       .cgroup = cgroup,
       .whole_group = true,
       .lines = {line.text}});
}

void OomLogParser::add(LoggedKill kill) {
  const auto is_same = [&](const LoggedKill& other) {
    return kill.pid && other.pid == kill.pid && other.by == kill.by && other.name == kill.name;
  };
  if (std::ranges::any_of(kills_, is_same)) return;
  if (kills_.size() == max_logged_kills) kills_.erase(kills_.begin());
  kills_.push_back(std::move(kill));
}

}  // namespace lowtide
