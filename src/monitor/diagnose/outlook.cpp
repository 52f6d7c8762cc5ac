#include "monitor/diagnose/outlook.h"

#include <algorithm>
#include <cmath>
#include <utility>

namespace lowtide {

bool is_importing(const RunSummary& summary) {
  constexpr Seconds longest_import = 60;
  return summary.versions.contains("torch") && !summary.last_step &&
         summary.count_of("epoch") == 0 && summary.duration() < longest_import;
}

std::optional<Seconds> Outlook::Rise::time_left(Seconds now) const {
  return limit_time ? std::optional(std::max(*limit_time - now, 0.0)) : std::nullopt;
}

Outlook Outlook::of(const RunSummary& summary, std::vector<Finding> findings) {
  if (is_importing(summary)) {
    std::erase_if(findings, [](const Finding& finding) {
      return finding.growth && finding.cause == Cause::unexplained_growth;
    });
  }
  Outlook outlook{.findings = std::move(findings)};
  for (const Finding& finding : outlook.findings) {
    Rise& rise = finding.on_gpu ? outlook.gpu : outlook.ram;
    rise.bytes_per_second = sum_known(rise.bytes_per_second, finding.bytes_per_second);
    if (!finding.time_to_limit || !std::isfinite(*finding.time_to_limit)) continue;
    const Seconds time = summary.duration() + *finding.time_to_limit;
    rise.limit_time = std::min(rise.limit_time.value_or(time), time);
  }
  return outlook;
}

std::int64_t Outlook::problem_count() const {
  return std::ranges::count(findings, Severity::problem, &Finding::severity);
}

bool KnownFindings::add(const Finding& finding) {
  constexpr std::size_t max_known_findings = 1024;
  return known_.size() < max_known_findings &&
         !known_.contains({finding.cause, finding.on_gpu, finding.holder, Severity::problem}) &&
         known_.emplace(finding.cause, finding.on_gpu, finding.holder, finding.severity).second;
}

}  // namespace lowtide
