#pragma once

#include <cstddef>
#include <future>
#include <optional>
#include <string>
#include <utility>

#include "base/token_bucket.h"
#include "monitor/diagnose/diagnosis.h"
#include "monitor/runs/run_folder.h"
#include "monitor/sampling/run_log.h"
#include "platform/clock.h"

namespace lowtide::cli {

/// The report.html in a run's folder. It is rewritten while the job runs, and once more at the end.
class ReportPage {
 public:
  /// Follows `log`, which must get no record once this object is gone.
  ReportPage(const RunFolder& folder, RunLog& log);
  ReportPage(const ReportPage&) = delete;
  ReportPage& operator=(const ReportPage&) = delete;

  /// Writes the last page, and returns a message: where it is, or why there is none.
  std::optional<std::string> finish(const RunSummary& summary, const Diagnosis& diagnosis);

 private:
  void refresh_if_due(const RunHistory& history, bool has_new_finding);
  Seconds write_in_background(const std::string& text);
  [[nodiscard]] bool is_own_page() const;
  void require_no_other_file() const;

  fs::path path_;  // empty if the run has no folder
  Stopwatch clock_ = Stopwatch::wall();
  TokenBucket budget_{0.001, 0.1};  // CPU seconds per second, and a burst
  Seconds next_refresh_ = 1;
  bool has_new_finding_ = false;
  std::optional<std::pair<Bytes, std::size_t>> written_;  // the page's size and hash
  std::future<Seconds> writing_;  // gives its CPU time; last, so that it is waited for first
};

}  // namespace lowtide::cli
