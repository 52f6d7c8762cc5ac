#include <fmt/format.h>

#include <algorithm>

#include "monitor/diagnose/causes/causes.h"
#include "monitor/diagnose/wording.h"

namespace lowtide {
namespace {

constexpr Bytes least_excess = 32 * MiB;
constexpr Bytes least_structure = 12 * MiB;
constexpr Bytes copied_by_any_worker = 12 * MiB;  // of the interpreter and torch

/// The largest mass of Python objects in a parent: a worker would dirty pages just by looking.
/// A dataset may read a global too, but its own attributes are likelier.
std::optional<Sighting> find_structure(const RunSummary& summary) {
  const auto weight = [](const Holder& holder) {
    return holder.small_objects * (holder.of_dataset ? 4 : 1);
  };
  std::optional<Sighting> largest;
  for (const Sighting& seen : summary.censuses.sightings()) {
    const Holder& holder = *seen.holder;
    if (holder.small_objects < least_structure || holder.modules > 0 || holder.deep) continue;
    if (!largest || weight(holder) > weight(*largest->holder)) largest = seen;
  }
  return largest;
}

/// From outside, only its size or its pace tells this from what every fork costs.
bool stands_out(const High& copied, bool grows) {
  return grows || (copied.bytes / copied.workers > 4 * copied_by_any_worker &&
                   copied.bytes > copied.total / 4);
}

}  // namespace

void find_worker_copy_on_write(DiagnosisContext& context) {
  const RunSummary& summary = context.summary;
  const High& copied = summary.peaks.copied;
  const Bytes excess =
      copied.bytes - (std::min<Bytes>(copied.workers, 4096) * copied_by_any_worker);
  if (context.has("worker-pileup") || copied.workers == 0 || excess < least_excess) return;
  const auto structure = find_structure(summary);
  auto& growth = context.growths.workers;
  const double still_copying = growth ? growth->rise_of(&Row::copied).value_or(0) : 0;
  const bool grows = growth && still_copying >= growth->trend.rise / 4;

  auto bytes = static_cast<double>(copied.bytes);
  double ceiling = 0;
  if (structure) {
    ceiling =
        static_cast<double>(copied.workers) * static_cast<double>(structure->holder->small_objects);
    if (ceiling < bytes / 4) return;
    if (growth && grows) growth->most_to_come = ceiling - bytes;
    bytes = std::min(bytes, 1.5 * ceiling);  // objects share their pages with others
  } else if (!summary.censuses.of_trainers().empty() || !stands_out(copied, grows)) {
    return;
  }

  Finding& finding =
      growth && grows
          ? context.claim(*growth, still_copying, "worker-copy-on-write", structure.has_value())
          : context.add("worker-copy-on-write", copied.bytes, summary.start_up_end, copied.time);
  finding.bytes = static_cast<Bytes>(bytes);
  tell(finding, fmt::format("{} copied {} of their parent's memory by reading Python objects.",
                            counted(copied.workers, "worker"), size_of(bytes)));
  finding.evidence.emplace_back(
      "Those pages became private to the workers, with no change in their RSS.");
  finding.remedy =
      "Hold that data in NumPy or Arrow arrays, not in lists or dicts: reading a Python object "
      "writes to its reference count.";
  if (!structure) {
    finding.confidence = Confidence::likely;
    return;
  }
  finding.severity =
      context.is_large(std::min(finding.bytes, excess)) ? Severity::problem : Severity::note;
  blame(finding, *structure->holder, *structure->census,
        fmt::format("has {} of them, so this levels off near {}",
                    format_size(structure->holder->small_objects),
                    size_of(std::max(ceiling, bytes))));
}

}  // namespace lowtide
