#pragma once

#include <cmath>
#include <functional>
#include <set>
#include <string>

#include "monitor/recording/recorder.h"
#include "monitor/recording/writer.h"
#include "monitor/summary/run_summary.h"
#include "platform/clock.h"

namespace lowtide {

/// Where all that the watcher learns goes: into the recording, and into the account that the
/// closing report is made from. The account is whole even if the disk is not.
class Journal {
 public:
  using Say = std::function<void(const std::string&)>;

  /// With an empty `file`, nothing is written to disk.
  Journal(Fd file, Say say);

  /// In whole milliseconds, as it is written, so that a later report says the same.
  [[nodiscard]] Seconds now() const { return std::round(clock_.elapsed() * 1000) / 1000; }
  [[nodiscard]] Recorder& recorder() { return recorder_; }
  [[nodiscard]] const RunSummary& summary() const { return summary_; }

  void say(const std::string& text) const { say_(text); }

  /// Tells the user and the recording, the first time only.
  void notice(const std::string& text);

  /// Records those that are new.
  void note_versions(const TextMap& versions);

  void sync_soon() {
    if (writer_) writer_->hurry();
  }
  void check_disk();

  /// Ends an attempt, and the writer's thread with it. Readers still see the run as live.
  void close(Ending ending);
  void add_closing_notice(const std::string& text);

  /// For the next attempt, whose time counts from now.
  void reopen();

 private:
  void start_writing();
  [[nodiscard]] Recorder::Sink sink();

  Fd file_;
  Stopwatch clock_ = Stopwatch::wall();
  Say say_;
  std::optional<RecordingWriter> writer_;
  RunSummary summary_{1024};
  Recorder recorder_;
  std::set<std::string> said_;
  std::set<std::pair<std::string, std::string>> versions_;
};

}  // namespace lowtide
