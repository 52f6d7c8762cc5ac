#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "base/units.h"
#include "platform/oom_kills.h"

/// Parses what the kernel, systemd-oomd and earlyoom log when they kill. No I/O.
namespace lowtide {

struct LogLine {
  std::optional<Seconds> time;  // since 1970
  std::string text;
};

/// One record of /dev/kmsg. Empty unless the kernel itself wrote it.
std::optional<LogLine> parse_kernel_record(std::string_view record, Seconds boot_time);

/// A line of `journalctl --output=short-unix`: "1700000000.123456 host earlyoom[7]: text".
LogLine parse_journal_line(std::string_view line);

class OomLogParser {
 public:
  /// Ignores lines about anything else.
  void read(const LogLine& line);

  [[nodiscard]] bool has_kills() const { return !kills_.empty(); }

  /// The kills read since the last call, each victim once.
  std::vector<LoggedKill> take_kills() { return std::exchange(kills_, {}); }

 private:
  void read_preamble(const LogLine& line);
  void read_victim(const LogLine& line);
  void read_group_kill(const LogLine& line);
  void read_earlyoom(const LogLine& line);
  void read_oomd(const LogLine& line);
  void add(LoggedKill kill);

  LoggedKill preamble_;  // from the report that the kernel prints before it names the victim
  std::vector<LoggedKill> kills_;
};

}  // namespace lowtide
