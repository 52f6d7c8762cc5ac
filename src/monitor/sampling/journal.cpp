#include "monitor/sampling/journal.h"

#include <fcntl.h>

#include "base/error.h"

namespace lowtide {
namespace {

constexpr std::size_t most_remembered = 64;

}  // namespace

Journal::Journal(Fd file, Say say)
    : file_(std::move(file)), say_(std::move(say)), recorder_(sink()) {
  start_writing();
}

Recorder::Sink Journal::sink() {
  return [this](const Record& record, std::string_view line) {
    summary_.add(record);
    if (writer_) writer_->append(line);
  };
}

void Journal::start_writing() {
  if (file_) writer_.emplace(Fd(::fcntl(file_.get(), F_DUPFD_CLOEXEC, 0)));
}

void Journal::notice(const std::string& text) {
  if (said_.size() >= most_remembered || !said_.insert(text).second) return;
  say_(text);
  recorder_.write(Notice{now(), text});
}

void Journal::note_versions(const TextMap& versions) {
  Versions fresh{.time = now()};
  for (const auto& version : versions) {
    if (versions_.size() < most_remembered && versions_.insert(version).second) {
      fresh.versions.insert(version);
    }
  }
  if (!fresh.versions.empty()) recorder_.write(fresh);
}

void Journal::check_disk() {
  if (const int code = writer_ ? writer_->failure() : 0; code != 0) {
    notice(SystemError("the job goes on, but the recording may be incomplete", code).what());
  }
}

void Journal::close(Ending ending) {
  ending.time = now();
  recorder_.write(ending);
  if (writer_) writer_->close();
  check_disk();
}

void Journal::add_closing_notice(const std::string& text) {
  start_writing();
  notice(text);
  writer_.reset();
}

void Journal::reopen() {
  clock_ = Stopwatch::wall();
  recorder_ = Recorder(sink());
  start_writing();
}

}  // namespace lowtide
