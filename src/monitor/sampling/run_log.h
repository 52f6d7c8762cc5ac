#pragma once

#include <cmath>
#include <functional>
#include <set>
#include <string>

#include "monitor/diagnose/diagnosis.h"
#include "monitor/recording/recorder.h"
#include "monitor/recording/writer.h"
#include "platform/clock.h"

namespace lowtide {

/// Receives every record of a run, and passes it to the recording and to the summary from which the
/// closing report is made. The summary stays complete even if writing to disk fails.
class RunLog {
 public:
  using Say = std::function<void(const std::string&)>;

  using OnProgress = std::function<void(const RunHistory& history, bool has_new_finding)>;

  /// `say` shows a line to the user. If `file` is not open, nothing is written to disk.
  RunLog(File file, Say say);

  /// Rounded to milliseconds as in the recording, so that a later report gives the same figures.
  [[nodiscard]] Seconds now() const { return std::round(clock_.elapsed() * 1000) / 1000; }
  [[nodiscard]] Recorder& recorder() { return recorder_; }
  [[nodiscard]] const RunSummary& summary() const { return history_.summary; }
  [[nodiscard]] const RunHistory& history() const { return history_; }

  void say(const std::string& text) const { say_(text); }

  void on_progress(OnProgress listener) { on_progress_ = std::move(listener); }

  /// Gives that listener the history so far, whose outcome is then `running`.
  void show_progress(bool has_new_finding);

  /// Shows and records `text`, the first time only.
  void notice(const std::string& text);

  /// Records only the versions that are new.
  void record_versions(const TextMap& versions);

  void sync_soon() {
    if (writer_) writer_->sync_now();
  }

  /// For a process that is about to read the recording. Its probe waits only a second for a reply.
  void await_written() {
    if (writer_) writer_->await_written(std::chrono::milliseconds(700));
  }

  /// Gives a notice if the recording could not be written.
  void check_write_error();

  /// Ends an attempt and stops the writer's thread. Readers still see the run as live.
  void close(Ending ending);

  /// Like `notice`, for use after `close`.
  void add_closing_notice(const std::string& text);

  /// Starts the next attempt, whose time counts from now.
  void reopen();

 private:
  void start_writing();
  [[nodiscard]] Recorder::Sink sink();

  File file_;
  Stopwatch clock_ = Stopwatch::wall();
  Say say_;
  OnProgress on_progress_;
  std::optional<RecordingWriter> writer_;
  RunHistory history_{1024};
  Recorder recorder_;
  std::set<std::string> notices_;
  std::set<std::pair<std::string, std::string>> versions_;
};

}  // namespace lowtide
