#include <fmt/format.h>

#include <algorithm>

#include "diagnose/causes/causes.h"
#include "diagnose/wording.h"

namespace lowtide {
namespace {

constexpr Bytes least_structure = 12 * MiB;
constexpr Bytes copied_by_any_worker = 48 * MiB;  // of the interpreter and torch, at most

struct Structure {
  const Holder* holder = nullptr;
  const Census* census = nullptr;
};

/// The largest mass of Python objects in a parent. A worker would dirty pages just by looking.
std::optional<Structure> find_structure(const Case& found) {
  std::optional<Structure> largest;
  for (const auto& [pid, history] : found.account.censuses.of_trainers()) {
    for (const auto* censuses : {&history.steady, &history.passing}) {
      for (const Census& census : *censuses) {
        for (const Holder& holder : census.holdings.holders) {
          const Bytes to_beat = largest ? largest->holder->small_objects : least_structure;
          if (holder.small_objects > to_beat && holder.modules == 0 && !holder.deep) {
            largest = {&holder, &census};
          }
        }
      }
    }
  }
  return largest;
}

}  // namespace

void find_worker_copy_on_write(Case& found) {
  const High& copied = found.account.highs.copied;
  if (found.has("worker-pileup") || copied.workers == 0 || !found.is_large(copied.bytes)) return;
  const auto structure = find_structure(found);
  auto& growth = found.growths.workers;
  const double still_copying = growth ? growth->rise_of(&Row::copied).value_or(0) : 0;
  const bool grows = growth && still_copying >= growth->trend.rise / 4;

  Bytes bytes = copied.bytes;
  const Bytes ceiling = structure ? std::min(copied.workers, Bytes{1024}) *
                                        std::min(structure->holder->small_objects, 1024 * GiB)
                                  : 0;
  if (structure) {
    bytes = std::min(bytes, ceiling + (ceiling / 2));  // objects share pages with others
    if (bytes < copied.bytes / 3 || !found.is_large(bytes)) return;
  } else {
    // From outside, only its size or its pace tells this from what every fork costs.
    const bool stands_out =
        bytes / copied.workers > copied_by_any_worker && bytes > copied.total / 4;
    if (!found.account.censuses.of_trainers().empty() || !(grows || stands_out)) return;
  }

  if (grows) {
    Finding& finding = found.claim(*growth, still_copying, "worker-copy-on-write", bool(structure));
    const auto left = static_cast<double>(ceiling - copied.bytes);
    const double would_add = finding.time_to_limit.value_or(0) * growth->per_second(still_copying);
    if (structure && left < would_add) {  // it levels off first
      finding.time_to_limit.reset();
      finding.summary.resize(finding.summary.find(". ") == std::string::npos
                                 ? finding.summary.size()
                                 : finding.summary.find(". ") + 1);
    }
    if (structure) finding.severity = Severity::problem;
    finding.bytes = bytes;
    finding.summary += ' ';
  } else {
    found.add("worker-copy-on-write", bytes, found.account.start_up_end, copied.time);
  }
  Finding& finding = found.findings.back();
  finding.summary += fmt::format("{} copied {} of their parent's memory by reading Python objects.",
                                 counted(copied.workers, "worker"), format_size(bytes));
  finding.evidence.emplace_back(
      "Those pages became private to the workers, with no change in their RSS.");
  if (structure) {
    blame(finding, *structure->holder, *structure->census,
          fmt::format("has {} of them, so this levels off near {}",
                      format_size(structure->holder->small_objects),
                      format_size(std::max(ceiling, bytes))));
  } else {
    finding.confidence = Confidence::likely;
  }
  finding.remedy =
      "Hold that data in NumPy or Arrow arrays, not in lists or dicts: reading a Python object "
      "writes to its reference count.";
}

}  // namespace lowtide
