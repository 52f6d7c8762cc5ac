#include "monitor/runs/post_mortem.h"

#include <algorithm>
#include <cmath>
#include <ctime>

#include "monitor/runs/attribution.h"
#include "platform/linux/kernel_log.h"
#include "platform/linux/machine.h"
#include "platform/linux/oom_counter.h"
#include "platform/linux/process.h"
#include "platform/linux/system_journal.h"

namespace lowtide {
namespace {

constexpr Seconds about_the_end = 60;   // a dying machine is slow
constexpr Seconds longest_drift = 600;  // of the kernel log's clock, after months of uptime
constexpr Seconds longest_freeze = 86'400;
constexpr Seconds wait_for_journal = 5;
constexpr std::size_t most_other_lines = 4;

std::optional<Seconds> start_of(const Header& header) {
  std::tm parts{};
  if (::strptime(header.started.c_str(), "%Y-%m-%dT%H:%M:%SZ", &parts) == nullptr) {
    return std::nullopt;
  }
  return static_cast<Seconds>(::timegm(&parts));
}

Aftermath::Boot boot_since(const fs::path& root, const TextMap& system) {
  const host::Machine machine(root);
  const auto boot = machine.kernel_setting("random/boot_id");
  if (!boot || !system.contains("boot_id")) return Aftermath::Boot::unknown;
  if (*boot == system.at("boot_id")) return Aftermath::Boot::same;
  const bool is_here =
      system.contains("host") && machine.kernel_setting("hostname") == system.at("host");
  return is_here ? Aftermath::Boot::later : Aftermath::Boot::elsewhere;
}

/// Holds logged kills against the processes that were alive when the recording stopped.
class Matcher {
 public:
  Matcher(const RunSummary& summary, Seconds start)
      : summary_(summary), lookout_(summary.clues.lookout.value_or(Lookout{})), start_(start) {}

  void consider(const host::LoggedKill& logged, Aftermath& aftermath) const {
    const Seconds time = logged.time ? *logged.time - start_ : summary_.duration();
    if (time < -longest_drift || is_known(logged, aftermath)) return;
    const bool is_timely = time > -2 && std::abs(time - summary_.duration()) < about_the_end;
    const bool took_group = is_timely && logged.whole_group && is_our_cgroup(logged);
    if (took_group || (is_timely && is_watcher(logged))) aftermath.watcher_was_killed = true;
    if (is_watcher(logged)) return;

    auto victim = victim_of(logged, is_timely);
    if (!victim && took_group) victim = logged.pid ? Victim{.pid = logged.pid} : largest();
    if (victim) {
      const Place place = summary_.last ? summary_.last->place : Place{};
      aftermath.kills.push_back(kill_of({std::max(time, 0.0), *victim, place}, logged));
    } else if (is_timely && aftermath.other_lines.size() < most_other_lines) {
      aftermath.other_lines.push_back(logged.lines.back());
    }
  }

 private:
  /// The kernel's log and the journal say the same, and the watcher may have recorded it too.
  [[nodiscard]] bool is_known(const host::LoggedKill& logged, const Aftermath& aftermath) const {
    const auto is_it = [&](const std::string& line) {
      return line.ends_with(logged.lines.back()) || logged.lines.back().ends_with(line);
    };
    const auto tells_it = [&](const OomKill& kill) {
      const bool both_by_oomd = !logged.pid && kill.killer == Killer::systemd_oomd;
      return both_by_oomd || std::ranges::any_of(kill.log, is_it);
    };
    return std::ranges::any_of(summary_.clues.kills, tells_it) ||
           std::ranges::any_of(aftermath.kills, tells_it) ||
           std::ranges::any_of(aftermath.other_lines, is_it);
  }

  [[nodiscard]] bool is_watcher(const host::LoggedKill& logged) const {
    if (logged.name == "signal-witness") return is_our_cgroup(logged);
    if (!lookout_.pid_namespace) return logged.pid == lookout_.watcher;
    return logged.name == "lowtide" && is_our_cgroup(logged);
  }

  [[nodiscard]] bool is_our_cgroup(const host::LoggedKill& logged) const {
    if (!lookout_.cgroup) return false;
    if (logged.by == host::LoggedKill::By::systemd_oomd) return logged.covers(*lookout_.cgroup);
    return logged.victim_cgroup &&
           (*lookout_.cgroup + '/').starts_with(*logged.victim_cgroup + '/');
  }

  [[nodiscard]] std::optional<Victim> victim_of(const host::LoggedKill& logged,
                                                bool is_timely) const {
    for (const auto& [pid, process] : summary_.processes) {
      const bool has_name = process.name == logged.name;
      const bool matches = lookout_.pid_namespace ? has_name && is_timely && is_our_cgroup(logged)
                                                  : logged.pid == pid && (has_name || is_timely);
      if (matches && (!process.gone || is_timely)) return as_victim(process);
    }
    if (is_timely && !lookout_.pid_namespace && logged.pid == summary_.header.pid) {
      return Victim{.pid = logged.pid};
    }
    return std::nullopt;
  }

  [[nodiscard]] Victim largest() const {
    const auto top = std::ranges::max_element(summary_.processes, {}, [](const auto& entry) {
      return std::pair(!entry.second.gone, entry.second.rss.anonymous);
    });
    return top == summary_.processes.end() ? Victim{} : as_victim(top->second);
  }

  static Victim as_victim(const ProcessSample& process) {
    return {.pid = process.pid,
            .name = process.name,
            .role = process.role,
            .rank = process.rank,
            .bytes = process.rss.anonymous + process.rss.shared};
  }

  const RunSummary& summary_;
  Lookout lookout_;
  Seconds start_;
};

void look_at_this_boot(const fs::path& root, const RunSummary& summary, Aftermath& aftermath) {
  const auto& lookout = summary.clues.lookout;
  const auto first = summary.processes.find(summary.header.pid);
  const auto identity = host::read_identity(root, summary.header.pid);
  aftermath.job_lives = identity && !identity->dead && first != summary.processes.end() &&
                        first->second.name == identity->name;
  if (!lookout || !lookout->counter || !lookout->kills) return;
  const fs::path counter = *lookout->counter;
  if (counter.filename() != "memory.events" && counter.filename() != "memory.oom_control") return;
  if (const auto count = host::read_kill_count(counter); count && count > lookout->kills) {
    aftermath.cgroup_kills = *count - *lookout->kills;
  }
}

}  // namespace

Aftermath post_mortem(const fs::path& root, const RunSummary& summary) {
  const TextMap& system = summary.header.system;
  Aftermath aftermath{.boot = boot_since(root, system)};
  const auto start = start_of(summary.header);
  if (!start || aftermath.boot == Aftermath::Boot::unknown ||
      aftermath.boot == Aftermath::Boot::elsewhere) {
    return aftermath;
  }

  std::vector<host::LoggedKill> logged;
  if (aftermath.boot == Aftermath::Boot::same) {
    look_at_this_boot(root, summary, aftermath);
    host::KernelLog kernel_log(root);
    host::OomLog log;
    kernel_log.read_into(log);
    logged = log.take();
    aftermath.has_log = kernel_log.is_readable();
  }
  const Seconds end = *start + summary.duration();
  if (const auto more =
          host::read_journal(system.at("boot_id"), std::max(*start, end - about_the_end),
                             end + longest_freeze, wait_for_journal)) {
    logged.insert(logged.end(), more->begin(), more->end());
    aftermath.has_log = true;
  }
  const Matcher matcher(summary, *start);
  for (const auto& kill : logged) matcher.consider(kill, aftermath);
  for (OomKill& kill : aftermath.kills) {
    if (kill.source == LimitSource::machine) kill.limit = summary.header.memory;
  }
  return aftermath;
}

}  // namespace lowtide
