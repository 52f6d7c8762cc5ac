#include "monitor/runs/recorded_run.h"

#include <fmt/format.h>

#include <algorithm>

#include "base/error.h"
#include "monitor/diagnose/cluster.h"
#include "monitor/runs/node_folders.h"
#include "monitor/runs/run_folder.h"

namespace lowtide {
namespace {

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

RecordedRun read_nodes(const fs::path& run, const std::vector<fs::path>& recordings,
                       const OnReadProblem& on_problem) {
  Cluster cluster;
  fs::path shown;
  std::vector<std::string> failures;
  for (const fs::path& recording : recordings) {
    try {
      RunHistory history = replay(recording, on_problem);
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

RecordedRun RecordedRun::read(const std::optional<fs::path>& given,
                              const OnReadProblem& on_problem) {
  const auto run = find_run(given);
  const auto recordings = recordings_in(run);
  if (recordings.size() > 1) return read_nodes(run, recordings, on_problem);
  const auto recording = recordings.empty() ? run : recordings.front();
  RunHistory history = replay(recording, on_problem);
  Diagnosis diagnosis = diagnose(history);
  return {std::move(history.summary), std::move(diagnosis), recording};
}

}  // namespace lowtide
