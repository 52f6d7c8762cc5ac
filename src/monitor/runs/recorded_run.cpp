#include "monitor/runs/recorded_run.h"

#include <fmt/format.h>

#include <algorithm>
#include <chrono>
#include <cmath>
#include <iomanip>
#include <sstream>

#include "base/error.h"
#include "monitor/diagnose/cluster.h"
#include "monitor/recording/reader.h"
#include "monitor/recording/secrets.h"
#include "monitor/runs/oom_attribution.h"
#include "monitor/runs/run_folder.h"
#include "platform/machine.h"
#include "platform/oom_kills.h"
#include "platform/process.h"

namespace lowtide {
namespace {

constexpr Seconds near_the_end = 60;      // a machine that is out of memory is slow
constexpr Seconds max_clock_drift = 600;  // of the kernel's log, after months of uptime
constexpr Seconds max_freeze = 86'400;
constexpr Seconds journal_timeout = 5;
constexpr std::size_t max_unattributed_lines = 4;

/// In seconds since 1970.
std::optional<Seconds> start_time_of(const Header& header) {
  using namespace std::chrono;
  std::tm utc{};
  std::istringstream text(header.started);
  if (!(text >> std::get_time(&utc, "%Y-%m-%dT%H:%M:%SZ"))) return std::nullopt;
  const sys_days date = year(utc.tm_year + 1900) / (utc.tm_mon + 1) / utc.tm_mday;
  const sys_seconds time = date + hours(utc.tm_hour) + minutes(utc.tm_min) + seconds(utc.tm_sec);
  return static_cast<Seconds>(time.time_since_epoch().count());
}

PostMortem::Boot compare_boot(const Header& header) {
  if (header.os != this_os) return PostMortem::Boot::other_machine;  // WSL has its host's name
  const TextMap& recorded = header.system;
  const SystemInfo now = read_system_info();
  if (!now.boot_id || !recorded.contains("boot_id")) return PostMortem::Boot::unknown;
  if (now.boot_id == recorded.at("boot_id")) return PostMortem::Boot::same;
  const bool is_same_host = recorded.contains("host") && now.host_name == recorded.at("host");
  return is_same_host ? PostMortem::Boot::rebooted : PostMortem::Boot::other_machine;
}

/// Matches logged kills to the processes that were alive when the recording stopped.
class KillMatcher {
 public:
  KillMatcher(const RunSummary& summary, Seconds start)
      : summary_(summary),
        sources_(summary.ending_records.oom_sources.value_or(OomSources{})),
        start_(start) {}

  void add(const LoggedKill& logged, PostMortem& result) const {
    const Seconds time = logged.time ? *logged.time - start_ : summary_.duration();
    if (time < -max_clock_drift || is_duplicate(logged, result)) return;
    const bool is_near_end = time > -2 && std::abs(time - summary_.duration()) < near_the_end;
    const bool killed_our_group = is_near_end && logged.whole_group && is_our_cgroup(logged);
    if (killed_our_group || (is_near_end && is_watcher(logged))) result.watcher_was_killed = true;
    if (is_watcher(logged)) return;

    auto victim = victim_of(logged, is_near_end);
    if (!victim && killed_our_group) victim = logged.pid ? Victim{.pid = logged.pid} : largest();
    if (victim) {
      const Place place = summary_.last_sample ? summary_.last_sample->place : Place{};
      result.kills.push_back(kill_of({std::max(time, 0.0), *victim, place}, logged));
    } else if (is_near_end && result.unattributed_lines.size() < max_unattributed_lines) {
      result.unattributed_lines.push_back(logged.lines.back());
    }
  }

 private:
  /// A kill may be in the kernel's log, in the journal and in the recording.
  [[nodiscard]] bool is_duplicate(const LoggedKill& logged, const PostMortem& result) const {
    const auto is_same_line = [&](const std::string& line) {
      return line.ends_with(logged.lines.back()) || logged.lines.back().ends_with(line);
    };
    const auto is_same_kill = [&](const OomKill& kill) {
      const bool both_by_oomd = !logged.pid && kill.killer == OomKiller::systemd_oomd;
      return both_by_oomd || std::ranges::any_of(kill.log, is_same_line);
    };
    return std::ranges::any_of(summary_.ending_records.kills, is_same_kill) ||
           std::ranges::any_of(result.kills, is_same_kill) ||
           std::ranges::any_of(result.unattributed_lines, is_same_line);
  }

  [[nodiscard]] bool is_watcher(const LoggedKill& logged) const {
    if (logged.name == "signal-witness") return is_our_cgroup(logged);  // the signal sentinel
    if (!sources_.pid_namespace) return logged.pid == sources_.watcher;
    return logged.name == "lowtide" && is_our_cgroup(logged);
  }

  [[nodiscard]] bool is_our_cgroup(const LoggedKill& logged) const {
    if (!sources_.cgroup) return false;
    if (logged.by == LoggedKill::By::systemd_oomd) return logged.covers(*sources_.cgroup);
    return logged.victim_cgroup &&
           (*sources_.cgroup + '/').starts_with(*logged.victim_cgroup + '/');
  }

  [[nodiscard]] std::optional<Victim> victim_of(const LoggedKill& logged, bool is_near_end) const {
    for (const auto& [pid, process] : summary_.processes) {
      const bool has_same_name = process.name == logged.name;
      const bool matches = sources_.pid_namespace
                               ? has_same_name && is_near_end && is_our_cgroup(logged)
                               : logged.pid == pid && (has_same_name || is_near_end);
      if (matches && (!process.gone || is_near_end)) return as_victim(process);
    }
    if (is_near_end && !sources_.pid_namespace && logged.pid == summary_.header.pid) {
      return Victim{.pid = logged.pid};
    }
    return std::nullopt;
  }

  [[nodiscard]] Victim largest() const {
    const auto found = std::ranges::max_element(summary_.processes, {}, [](const auto& entry) {
      return std::pair(!entry.second.gone, entry.second.rss.anonymous);
    });
    return found == summary_.processes.end() ? Victim{} : as_victim(found->second);
  }

  static Victim as_victim(const ProcessSample& process) {
    return {.pid = process.pid,
            .name = process.name,
            .role = process.role,
            .rank = process.rank,
            .bytes = process.rss.anonymous + process.rss.shared};
  }

  const RunSummary& summary_;
  OomSources sources_;
  Seconds start_;
};

void read_live_state(const RunSummary& summary, PostMortem& result) {
  const auto recorded = summary.processes.find(summary.header.pid);
  const auto info = Process(summary.header.pid).info();
  result.job_is_alive = info && !info->is_zombie && recorded != summary.processes.end() &&
                        recorded->second.name == mask_name(info->name);
  const auto& sources = summary.ending_records.oom_sources;
  if (!sources || !sources->counter || !sources->kills) return;
  const auto count = OomCounter::read_cgroup_count(*sources->counter);
  if (count && count > sources->kills) result.cgroup_kills = *count - *sources->kills;
}

/// Finds out what became of a run whose recording has no ending: whether this machine has rebooted
/// since, and what the kernel's log, the journal and the cgroup's kill counter say.
PostMortem read_post_mortem(const RunSummary& summary) {
  const TextMap& system = summary.header.system;
  PostMortem result{.boot = compare_boot(summary.header)};
  const bool is_same_boot = result.boot == PostMortem::Boot::same;
  const auto start = start_time_of(summary.header);
  if (!start || (!is_same_boot && result.boot != PostMortem::Boot::rebooted)) return result;

  const KillMatcher matcher(summary, *start);
  if (is_same_boot) {
    read_live_state(summary, result);
    KernelOomLog kernel_log;
    kernel_log.read_new_lines();
    for (const auto& kill : kernel_log.take_kills()) matcher.add(with_masked_name(kill), result);
    result.could_read_logs = kernel_log.is_readable();
  }
  const Seconds end = *start + summary.duration();
  if (const auto kills =
          read_journal_kills(system.at("boot_id"), std::max(*start, end - near_the_end),
                             end + max_freeze, journal_timeout)) {
    for (const auto& kill : *kills) matcher.add(with_masked_name(kill), result);
    result.could_read_logs = true;
  }
  for (OomKill& kill : result.kills) {
    if (kill.source == LimitSource::machine) kill.limit = summary.header.memory;
  }
  return result;
}

RecordedRun read_nodes(const fs::path& run, const std::vector<fs::path>& recordings,
                       const RecordedRun::ReadNode& read_node, const OnReadProblem& on_problem) {
  Cluster cluster;
  fs::path shown;
  std::vector<std::string> failures;
  for (const fs::path& recording : recordings) {
    try {
      RunHistory history = read_node(recording);
      RunSummary& summary = history.summary;
      if (summary.ending.outcome == Outcome::lost &&
          may_be_written_elsewhere(summary.header, recording)) {
        summary.ending.outcome = Outcome::running;
      }
      cluster.add(std::move(history), recording.lexically_relative(run).string());
      shown = recording;  // in case it is the only one
    } catch (const Error& error) {
      failures.emplace_back(error.what());
    }
  }
  if (failures.size() == recordings.size()) throw Error(failures.front());
  auto [summary, diagnosis] = std::move(cluster).finish();
  for (const auto& failure : failures) {
    summary.notices.push_back("a node is left out: " + failure);
    on_problem({ReadProblem::Kind::node_left_out, run, summary.notices.back()});
  }
  for (const Node& node : diagnosis.nodes) {
    if (node.is_shown) shown = run / node.recording;
  }
  return {std::move(summary), std::move(diagnosis), shown};
}

}  // namespace

fs::path find_run(const std::optional<fs::path>& given) {
  fs::path path = given.value_or(default_runs_folder);
  std::error_code error;
  if (fs::is_regular_file(path, error) || !recordings_in(path).empty()) return path;

  // By modification time, not by name: names are in local time, which can go back.
  std::optional<std::pair<fs::file_time_type, fs::path>> latest;
  for (const auto& entry : fs::directory_iterator(path, error)) {
    if (recordings_in(entry).empty()) continue;
    std::error_code ignored;
    latest =
        std::max(latest, std::optional(std::pair(entry.last_write_time(ignored), entry.path())));
  }
  if (latest) return latest->second;
  if (!given) {
    throw Error(
        "there is no run in ./lowtide-runs; name a run's folder, or start one with `lowtide run`");
  }
  if (error) throw SystemError("cannot read " + path.string(), error);
  throw Error(fmt::format("{} holds no {}", path.string(), recording_file_name));
}

RunHistory replay(const fs::path& recording, const OnReadProblem& on_problem) {
  constexpr std::size_t max_epochs = 200'000;
  RunHistory history(max_epochs);
  const auto state = read_recording(recording, [&](const Record& record) { history.add(record); });
  complete_summary(history.summary, state, recording, on_problem);
  return history;
}

void complete_summary(RunSummary& summary, const RecordingState& state, const fs::path& recording,
                      const OnReadProblem& on_problem) {
  if (summary.ending.outcome == Outcome::lost && state.live) {
    summary.ending.outcome = Outcome::running;
  } else if (summary.ending.outcome == Outcome::lost) {
    summary.ending_records.post_mortem = read_post_mortem(summary);
  }
  if (state.damaged_lines > 0) {
    on_problem(
        {ReadProblem::Kind::damaged_lines, recording, state.first_damage, state.damaged_lines});
  }
  if (state.is_truncated && !state.live) on_problem({ReadProblem::Kind::cut_off, recording});
}

RecordedRun RecordedRun::read(const std::optional<fs::path>& given,
                              const OnReadProblem& on_problem) {
  const auto run = find_run(given);
  const auto read_node = [&](const fs::path& recording) { return replay(recording, on_problem); };
  return of(run, recordings_in(run), read_node, on_problem);
}

RecordedRun RecordedRun::of(const fs::path& run, const std::vector<fs::path>& recordings,
                            const ReadNode& read_node, const OnReadProblem& on_problem) {
  if (recordings.size() > 1) return read_nodes(run, recordings, read_node, on_problem);
  const auto recording = recordings.empty() ? run : recordings.front();
  RunHistory history = read_node(recording);
  Diagnosis diagnosis = diagnose(history);
  return {std::move(history.summary), std::move(diagnosis), recording};
}

}  // namespace lowtide
