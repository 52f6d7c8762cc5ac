#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/pid.h"
#include "base/units.h"

/// Understands what OOM killers write to their logs. No I/O.
namespace lowtide::host {

struct LogLine {
  std::optional<Seconds> time;  // since 1970
  std::string text;
};

struct LoggedKill {
  enum class By : std::uint8_t { kernel, systemd_oomd, earlyoom };
  enum class Scope : std::uint8_t { unknown, machine, cgroup };

  By by = By::kernel;
  std::optional<Seconds> time;
  std::optional<Pid> pid;  // in the initial namespace; systemd-oomd names none
  std::string name;
  std::optional<Bytes> bytes;  // anonymous and shared
  Scope scope = Scope::unknown;
  std::optional<std::string> cgroup;  // whose limit it was; or the group or unit that oomd chose
  std::optional<Bytes> limit;
  std::optional<std::string> victim_cgroup;
  bool whole_group = false;
  std::vector<std::string> lines;

  /// Whether systemd-oomd's choice takes in that cgroup.
  [[nodiscard]] bool covers(std::string_view path) const;
};

class OomLog {
 public:
  /// Lines about anything else are passed over.
  void read(const LogLine& line);

  [[nodiscard]] bool has_kills() const { return !kills_.empty(); }

  /// Those since the last call, each victim once.
  std::vector<LoggedKill> take();

 private:
  void read_summary(const LogLine& line);
  void read_victim(const LogLine& line);
  void read_group_order(const LogLine& line);
  void read_earlyoom(const LogLine& line);
  void read_oomd(const LogLine& line);
  void keep(LoggedKill kill);

  LoggedKill preamble_;  // what the kernel has said of the kill to come
  std::vector<LoggedKill> kills_;
};

}  // namespace lowtide::host
