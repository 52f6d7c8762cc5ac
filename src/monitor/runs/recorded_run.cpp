#include "monitor/runs/recorded_run.h"

#include <fmt/format.h>

#include <algorithm>

#include "base/error.h"
#include "monitor/diagnose/cluster.h"
#include "monitor/runs/node_folders.h"
#include "monitor/runs/replay.h"
#include "monitor/runs/run_folder.h"

namespace lowtide {
namespace {

fs::path find_run(const std::optional<fs::path>& given) {
  fs::path place = given.value_or(default_parent);
  std::error_code error;
  if (fs::is_regular_file(place, error) || !recordings_in(place).empty()) return place;

  // By when the folder was made or last added to, not by name: clocks go back in autumn.
  std::optional<std::pair<fs::file_time_type, fs::path>> latest;
  for (const auto& entry : fs::directory_iterator(place, error)) {
    if (recordings_in(entry).empty()) continue;
    std::error_code skipped;
    latest =
        std::max(latest, std::optional(std::pair(entry.last_write_time(skipped), entry.path())));
  }
  if (latest) return latest->second;
  if (!given)
    throw Error(
        "there is no run in ./lowtide-runs; name a run's folder, or start one with `lowtide run`");
  if (error) throw SystemError("cannot read " + place.string(), error.value());
  throw Error(fmt::format("{} holds no {}", place.string(), recording_file_name));
}

RecordedRun read_nodes(const fs::path& run, const std::vector<fs::path>& recordings,
                       const Journal::Say& say) {
  Cluster cluster;
  fs::path shown;
  std::vector<std::string> failures;
  for (const fs::path& recording : recordings) {
    try {
      RunSummary summary = replay(recording, say);
      if (summary.ending.outcome == Outcome::lost &&
          may_be_written_elsewhere(summary.header, recording)) {
        summary.ending.outcome = Outcome::running;
      }
      cluster.add(std::move(summary), recording.lexically_relative(run));
      shown = recording;  // in case it is the only one
    } catch (const Error& error) {
      failures.emplace_back(error.what());
    }
  }
  if (failures.size() == recordings.size()) throw Error(failures.front());
  auto [summary, verdict] = std::move(cluster).overview();
  for (const auto& failure : failures) {
    say(summary.notices.emplace_back("a node is left out: " + failure));
  }
  for (const Node& node : verdict.nodes) {
    if (node.is_shown) shown = run / node.recording;
  }
  return {std::move(summary), std::move(verdict), shown};
}

}  // namespace

RecordedRun RecordedRun::read(const std::optional<fs::path>& given, const Journal::Say& say) {
  const auto run = find_run(given);
  const auto recordings = recordings_in(run);
  if (recordings.size() > 1) return read_nodes(run, recordings, say);
  const auto recording = recordings.empty() ? run : recordings.front();
  RunSummary summary = replay(recording, say);
  Verdict verdict = diagnose(summary);
  return {std::move(summary), std::move(verdict), recording};
}

}  // namespace lowtide
