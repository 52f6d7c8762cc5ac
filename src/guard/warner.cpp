#include "guard/warner.h"

#include <utility>

namespace lowtide {
namespace {

constexpr Seconds horizon = 48 * 3600;
constexpr const char* no_cause = "unexplained-growth";

bool threatens(const Finding& finding, const Account& account, const Verdict& verdict) {
  if (finding.severity != Severity::problem) return false;
  if (!finding.time_to_limit) return account.is_short_of_memory();
  // Early on, growth that has no holder may be a library warming up.
  const bool is_importing =
      account.versions.contains("torch") && !account.last_step && account.count_of("epoch") == 0;
  const bool is_certain = finding.holder || (verdict.window && !verdict.window->is_brief());
  if (is_certain) return *finding.time_to_limit <= horizon;
  return !is_importing && *finding.time_to_limit <= 10 * account.duration();
}

}  // namespace

std::vector<Finding> Warner::look(const Account& account, const Verdict& verdict) {
  const auto before = std::exchange(suspected_, {});
  std::vector<Finding> news;
  for (const Finding& finding : verdict.findings) {
    if (!threatens(finding, account, verdict)) continue;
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
