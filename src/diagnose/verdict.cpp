#include "diagnose/verdict.h"

#include <algorithm>
#include <utility>

#include "diagnose/unexplained_growth.h"

namespace lowtide {

bool Verdict::has_problem() const {
  return !findings.empty() && findings.front().severity == Severity::problem;
}

Verdict diagnose(const Account& account) {
  Verdict verdict{.window = Window::of(account)};
  if (verdict.window) verdict.findings = find_unexplained_growth(account, *verdict.window);
  std::ranges::sort(verdict.findings, {}, [](const Finding& finding) {
    return std::pair(finding.severity, -finding.bytes);
  });
  return verdict;
}

}  // namespace lowtide
