#include "monitor/diagnose/overlaps.h"

#include <algorithm>
#include <utility>

namespace lowtide {
namespace {

/// The lines must agree too, since a load and a later save may fill the same variable.
bool are_of_one_holder(const Finding& a, const Finding& b) {
  return a.holder && a.holder == b.holder && a.on_gpu == b.on_gpu && a.rank == b.rank &&
         (!a.location || !b.location || a.location == b.location);
}

/// A census may see a holder grow in a process, or a kind of memory, whose trend no detector
/// claims.
bool gives_holder_of(const Finding& named, const Finding& unexplained) {
  return named.census_growth && named.on_gpu == unexplained.on_gpu &&
         named.bytes >= unexplained.bytes / 2 &&
         named.to >= (unexplained.from + unexplained.to) / 2;
}

/// One long validation that gathers its outputs also shows as growth over time.
bool is_ramp_of(const Finding& named, const Finding& unexplained, const RunSummary& summary) {
  if (named.cause != Cause::validation_spike || named.on_gpu != unexplained.on_gpu) return false;
  const auto covers_most = [&](const Timeline::Validation& pass) {
    return std::min(pass.to, unexplained.to) - std::max(pass.from, unexplained.from) >=
           (unexplained.to - unexplained.from) / 2;
  };
  return named.bytes >= unexplained.bytes / 2 &&
         std::ranges::any_of(summary.timeline.validations(), covers_most);
}

/// A second model that takes long to build also shows as growth over time.
bool is_building_of(const Finding& named, const Finding& unexplained) {
  return named.cause == Cause::duplicate_weights && named.severity == Severity::problem &&
         named.on_gpu == unexplained.on_gpu && named.from >= unexplained.from &&
         named.bytes >= unexplained.bytes / 4 * 3;
}

void take_growth(Finding& named, const Finding& unexplained) {
  named.census_growth.reset();
  named.growth = unexplained.growth;
  named.bytes = unexplained.bytes;
  named.bytes_per_epoch = unexplained.bytes_per_epoch;
  named.bytes_per_second = unexplained.bytes_per_second;
  named.time_to_limit = unexplained.time_to_limit;
  named.from = unexplained.from;
  named.to = unexplained.to;
}

}  // namespace

void merge_overlaps(std::vector<Finding>& findings, const RunSummary& summary) {
  for (Finding& finding : std::exchange(findings, {})) {
    const bool is_unexplained = finding.cause == Cause::unexplained_growth;
    const auto same = std::ranges::find_if(findings, [&](const Finding& earlier) {
      if (!is_unexplained) return are_of_one_holder(earlier, finding);
      return gives_holder_of(earlier, finding) || is_ramp_of(earlier, finding, summary) ||
             is_building_of(earlier, finding);
    });
    if (same == findings.end()) {
      findings.push_back(std::move(finding));
    } else {
      if (is_unexplained && same->census_growth) take_growth(*same, finding);
      same->severity = std::min(same->severity, finding.severity);
    }
  }
}

}  // namespace lowtide
