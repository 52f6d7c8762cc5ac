#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/pid.h"
#include "base/units.h"
#include "platform/process.h"

/// The traces that out-of-memory killers leave: counters, which anyone may read but which name no
/// victim, and logs, which name victims but often need root.
namespace lowtide {

/// Counts the kernel's OOM kills in a process's cgroup or, failing that, on the whole machine.
/// Either count includes kills of other jobs.
class OomCounter {
 public:
  struct LimitHit {
    std::string cgroup;
    Bytes limit = 0;
    bool is_certain = false;  // cgroup v1 also counts the times that dropping cache was enough
  };

  explicit OomCounter(const Process& process);

  /// The present count of the counter whose `source()` this was, unless that is machine-wide.
  static std::optional<std::int64_t> read_cgroup_count(const std::string& source);

  /// The kills since the last call. A cgroup's count takes one system call.
  std::int64_t take_new_kills();

  /// The deepest cgroup that has hit its limit since the last call.
  std::optional<LimitHit> take_limit_hit();

  [[nodiscard]] const std::string& source() const { return source_; }
  [[nodiscard]] std::optional<std::int64_t> count() const { return count_; }
  [[nodiscard]] bool is_per_cgroup() const;
  [[nodiscard]] bool kills_whole_group() const;
  [[nodiscard]] std::optional<Bytes> limit() const;  // the lowest of the cgroup and its ancestors

 private:
  struct Native;
  std::shared_ptr<Native> native_;
  std::string source_;                 // the file that holds the count
  std::optional<std::int64_t> count_;  // as last read
};

struct LoggedKill {
  enum class By : std::uint8_t { kernel, systemd_oomd, earlyoom };
  enum class Scope : std::uint8_t { unknown, machine, cgroup };

  By by = By::kernel;
  std::optional<Seconds> time;  // since 1970
  std::optional<Pid> pid;       // in the initial namespace; systemd-oomd names none
  std::string name;
  std::optional<Bytes> bytes;         // anonymous and shared
  Scope scope = Scope::unknown;       // whose memory ran out
  std::optional<std::string> cgroup;  // that hit its limit; or the cgroup or unit that oomd chose
  std::optional<Bytes> limit;
  std::optional<std::string> victim_cgroup;
  bool whole_group = false;
  std::vector<std::string> lines;

  /// Whether the cgroup or unit that systemd-oomd chose contains the cgroup at `path`.
  [[nodiscard]] bool covers(const std::string& path) const {
    if (!cgroup || cgroup->empty()) return false;
    if (cgroup->starts_with('/')) return (path + '/').starts_with(*cgroup + '/');
    return (path + '/').find('/' + *cgroup + '/') != std::string::npos;
  }
};

/// The OOM kills in the kernel's log of this boot. Most distributions let only root read it.
class KernelOomLog {
 public:
  explicit KernelOomLog(const std::filesystem::path& root = system_root);

  [[nodiscard]] bool is_readable() const;
  void skip_to_end();

  /// Reads what has been logged since the last call, without blocking. True if kills are waiting
  /// to be taken.
  bool read_new_lines();

  /// The kills read since the last call, each victim once.
  std::vector<LoggedKill> take_kills();

 private:
  struct Native;
  std::shared_ptr<Native> native_;
};

/// The kills that systemd's journal holds for one boot and a span of time, as far as this user may
/// read it. Empty if there is no journalctl, or if it fails or times out without showing a kill.
std::optional<std::vector<LoggedKill>> read_journal_kills(std::string_view boot_id, Seconds since,
                                                          Seconds until, Seconds timeout);

}  // namespace lowtide
