#include "monitor/sampling/run_log.h"

#include <utility>

#include "base/error.h"

namespace lowtide {
namespace {

constexpr std::size_t max_remembered = 64;  // notices, and versions

}  // namespace

RunLog::RunLog(File file, Say say)
    : file_(std::move(file)), say_(std::move(say)), recorder_(sink()) {
  start_writing();
}

Recorder::Sink RunLog::sink() {
  return [this](const Record& record, std::string_view line) {
    history_.add(record);
    if (writer_) writer_->append(line);
  };
}

void RunLog::start_writing() {
  if (file_) writer_.emplace(file_.duplicate());
}

void RunLog::show_progress(bool has_new_finding) {
  if (!on_progress_) return;
  const Outcome before = std::exchange(history_.summary.ending.outcome, Outcome::running);
  on_progress_(history_, has_new_finding);
  history_.summary.ending.outcome = before;
}

void RunLog::notice(const std::string& text) {
  if (notices_.size() >= max_remembered || !notices_.insert(text).second) return;
  say_(text);
  recorder_.write(Notice{now(), text});
}

void RunLog::record_versions(const TextMap& versions) {
  Versions fresh{.time = now()};
  for (const auto& version : versions) {
    if (versions_.size() < max_remembered && versions_.insert(version).second) {
      fresh.versions.insert(version);
    }
  }
  if (!fresh.versions.empty()) recorder_.write(fresh);
}

void RunLog::check_write_error() {
  if (const auto error = writer_ ? writer_->error() : std::error_code()) {
    notice(SystemError("the job goes on, but the recording may be incomplete", error).what());
  }
}

void RunLog::close(Ending ending) {
  ending.time = now();
  recorder_.write(ending);
  if (writer_) writer_->close();
  check_write_error();
}

void RunLog::add_closing_notice(const std::string& text) {
  start_writing();
  notice(text);
  writer_.reset();
}

void RunLog::reopen() {
  clock_ = Stopwatch::wall();
  recorder_ = Recorder(sink());
  start_writing();
}

}  // namespace lowtide
