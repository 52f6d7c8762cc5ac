#include "watch/journal.h"

#include "base/error.h"

namespace lowtide {
namespace {

constexpr std::size_t most_remembered = 64;

}  // namespace

Journal::Journal(Fd file, Say say)
    : say_(std::move(say)), recorder_([this](const Record& record, std::string_view line) {
        account_.add(record);
        if (writer_) writer_->append(line);
      }) {
  if (file) writer_.emplace(std::move(file));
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

}  // namespace lowtide
