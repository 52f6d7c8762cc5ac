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

bool is_mostly_in_one_validation(const Finding& growth, const Timeline& timeline) {
  return std::ranges::any_of(timeline.validations(), [&](const Timeline::Validation& pass) {
    return std::min(pass.to, growth.to) - std::max(pass.from, growth.from) >=
           (growth.to - growth.from) / 2;
  });
}

/// Whether `named` has most of the memory of the unexplained `growth`, and took it at that time.
bool explains_growth(const Finding& named, const Finding& growth, const Timeline& timeline) {
  if (named.on_gpu != growth.on_gpu || named.bytes < growth.bytes / 2) return false;
  // A census may see a holder grow in a region of memory whose trend no detector claims.
  if (named.census_growth && named.to >= (growth.from + growth.to) / 2) return true;
  // A slow spike looks like growth too: a long validation, or the building of a second model.
  if (named.cause == Cause::validation_spike) return is_mostly_in_one_validation(growth, timeline);
  return named.cause == Cause::duplicate_weights && named.severity == Severity::problem &&
         named.from >= growth.from && named.bytes >= growth.bytes / 4 * 3;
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
      return is_unexplained ? explains_growth(earlier, finding, summary.timeline)
                            : are_of_one_holder(earlier, finding);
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
