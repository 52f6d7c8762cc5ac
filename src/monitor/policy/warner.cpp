#include "monitor/policy/warner.h"

#include <utility>

namespace lowtide {
namespace {

constexpr Seconds horizon = 7 * 24 * 3600;
constexpr Seconds longest_imports = 60;
constexpr const char* no_cause = "unexplained-growth";

bool is_importing(const RunSummary& summary) {
  return summary.versions.contains("torch") && !summary.last_step &&
         summary.count_of("epoch") == 0 && summary.duration() < longest_imports;
}

bool threatens(const Finding& finding, const RunSummary& summary) {
  if (finding.severity != Severity::problem) return false;
  if (!finding.time_to_limit) return summary.is_short_of_memory();
  // Growth may be a warm-up, so a forecast reaches only so far beyond what has been seen.
  const Seconds reach = (finding.holder ? 50 : 20) * (finding.to - finding.from);
  return !is_importing(summary) && *finding.time_to_limit <= std::min(reach, horizon);
}

}  // namespace

std::vector<Finding> Warner::look(const RunSummary& summary, const Verdict& verdict) {
  const auto before = std::exchange(suspected_, {});
  std::vector<Finding> news;
  for (const Finding& finding : verdict.findings) {
    if (!threatens(finding, summary)) continue;
    suspected_.insert(finding.cause);
    // The same growth may be unexplained at one look and explained at another.
    auto& told = finding.on_gpu ? told_of_gpu_ : told_of_ram_;
    const bool is_retold = finding.cause == no_cause ? !told.empty() : told.contains(no_cause);
    if (before.contains(finding.cause) && !is_retold && told.insert(finding.cause).second) {
      news.push_back(finding);
    }
  }
  return news;
}

}  // namespace lowtide
