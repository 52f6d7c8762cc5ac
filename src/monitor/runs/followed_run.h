#pragma once

#include <deque>
#include <exception>
#include <map>
#include <optional>
#include <string>

#include "monitor/diagnose/outlook.h"
#include "monitor/recording/reader.h"
#include "monitor/runs/recorded_run.h"
#include "platform/clock.h"

namespace lowtide {

/// One node's recording, as far as it has been written.
class FollowedNode {
 public:
  FollowedNode(fs::path recording, std::string node_name)
      : name(std::move(node_name)), recording_(std::move(recording)) {}

  /// Reads what is new. A recording that cannot be read ends the node, and `finish` throws.
  void update();

  [[nodiscard]] bool has_ended() const { return has_ended_; }

  [[nodiscard]] const fs::path& recording() const { return recording_; }

  /// How long no record has come, if that is longer than a working watcher takes.
  [[nodiscard]] std::optional<Seconds> silence() const;

  /// As `replay` gives it. Call it once.
  RunHistory finish(const OnReadProblem& on_problem);

  std::string name;  // its folder within the run's; empty for the first node
  RunHistory history{1024};
  Outlook outlook;
  std::map<std::string, Bytes> ram_peaks;  // by phase; "" stands for no phase
  std::map<std::string, Bytes> gpu_peaks;  // likewise, by the driver's count

 private:
  void read_new_records();
  void add(const Record& record);

  fs::path recording_;
  std::optional<RecordingReader> reader_;
  std::exception_ptr failure_;
  Stopwatch since_news_ = Stopwatch::wall();
  bool has_news_ = false;
  bool has_ended_ = false;
};

/// Follows the recordings of a run's nodes while they are written, and reads no byte twice.
class FollowedRun {
 public:
  /// `run` is a recording or a run's folder, as `find_run` gives it.
  explicit FollowedRun(fs::path run) : run_(std::move(run)) {}

  /// Reads what is new, also of nodes that have just joined. False once every node has ended.
  bool update();

  [[nodiscard]] const std::deque<FollowedNode>& nodes() const { return nodes_; }

  /// As `RecordedRun::read` gives it. Call it once. Throws Error.
  RecordedRun finish(const OnReadProblem& on_problem);

 private:
  fs::path run_;
  std::deque<FollowedNode> nodes_;  // in the order in which they were found
};

}  // namespace lowtide
