#include "cli/report_page.h"

#include <algorithm>
#include <tuple>

#include "base/error.h"
#include "checkpoint/store/commit/staged_file.h"
#include "monitor/sampling/background.h"
#include "platform/folder.h"
#include "report/live/running_page.h"
#include "report/messages.h"
#include "report/report.h"

namespace lowtide::cli {
namespace {

constexpr Seconds min_page_interval = 2;
constexpr Seconds max_page_interval = 30;

/// Restores a folder's modification time. `lowtide report` finds the latest run by that time, so it
/// must stay the time at which the run started.
class FolderTimeKeeper {
 public:
  explicit FolderTimeKeeper(fs::path folder)
      : folder_(std::move(folder)), time_(fs::last_write_time(folder_, error_)) {}
  FolderTimeKeeper(const FolderTimeKeeper&) = delete;
  FolderTimeKeeper& operator=(const FolderTimeKeeper&) = delete;
  ~FolderTimeKeeper() {
    if (!error_) fs::last_write_time(folder_, time_, error_);
  }

 private:
  fs::path folder_;
  std::error_code error_;
  fs::file_time_type time_;
};

}  // namespace

ReportPage::ReportPage(const RunFolder& folder, RunLog& log) {
  const auto parent = folder.path();
  if (!parent) return;
  path_ = *parent / page_file_name;
  // Some object stores cannot replace a file, so an early page would keep the last one out.
  if (!file_system_of(*parent).can_replace()) return;
  log.on_progress([this](const RunHistory& history, bool has_new_finding) {
    refresh_if_due(history, has_new_finding);
  });
}

/// Runs in the watcher's loop, and so leaves the disk to another thread.
void ReportPage::refresh_if_due(const RunHistory& history, bool has_new_finding) {
  has_new_finding_ = has_new_finding_ || has_new_finding;
  const Seconds now = clock_.elapsed();
  const Actions& actions = history.summary.actions;
  const bool is_being_rescued = actions.alarm && actions.rescues.empty();
  if ((now < next_refresh_ && !has_new_finding_) || is_being_rescued) return;
  if (writing_.valid()) {
    if (!is_ready_within(writing_, 0)) return;
    budget_.spend(writing_.get(), now);
  }
  if (!budget_.allows(0, now)) return;

  const Seconds interval = std::clamp(now / 20, min_page_interval, max_page_interval);
  next_refresh_ = now + interval;
  has_new_finding_ = false;
  const auto cpu_time = Stopwatch::cpu();
  auto text = running_page(history.summary, diagnose(history),
                           format_now("%Y-%m-%d %H:%M:%S UTC", TimeZone::utc), interval);
  budget_.spend(cpu_time.elapsed(), now);
  writing_ =
      std::async(std::launch::async, &ReportPage::write_in_background, this, std::move(text));
}

Seconds ReportPage::write_in_background(const std::string& text) {
  const auto cpu_time = Stopwatch::cpu();
  try {
    const FolderTimeKeeper keeper(folder_of(path_));
    StagedFile file(path_, Leftovers::keep);
    file.write(text);
    file.close();
    require_no_other_file();
    file.commit_without_sync();
    written_ = {std::ssize(text), std::hash<std::string>()(text)};
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): finish() tells, if it lasts
  }
  return cpu_time.elapsed();
}

bool ReportPage::is_own_page() const {
  std::error_code ignored;
  return written_ && status_of(path_, Symlinks::no_follow, ignored).size == written_->first &&
         std::hash<std::string>()(read_file(path_).value_or("")) == written_->second;
}

/// -o may name any folder, so a file of this name may be the user's own.
void ReportPage::require_no_other_file() const {
  if (path_exists(path_) && !is_own_page()) throw Error(path_.string() + " exists already");
}

std::optional<std::string> ReportPage::finish(const RunSummary& summary,
                                              const Diagnosis& diagnosis) {
  if (path_.empty()) return std::nullopt;
  if (writing_.valid()) writing_.wait();
  const FolderTimeKeeper keeper(folder_of(path_));
  try {
    require_no_other_file();
    StagedFile file(path_);
    write_report([&](std::string_view text) { file.write(text); }, Format::html, summary,
                 diagnosis);
    file.sync_contents();
    file.commit();
    return messages::page_written(path_);
  } catch (const std::exception& failure) {
    if (is_own_page()) std::ignore = try_remove_file(path_);  // it says that the job is running
    return messages::page_failed(failure.what());
  }
}

}  // namespace lowtide::cli
