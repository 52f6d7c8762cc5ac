#include <algorithm>

#include "monitor/diagnose/causes/causes.h"

// Detectors of memory that native code holds: libraries, their handles, profilers, pinned memory.
namespace lowtide {
namespace {

constexpr std::int64_t min_new_files = 4;
constexpr std::int64_t min_shapes = 8;

/// Whether some census would have found a Python holder, had there been one.
bool has_complete_deep_census(const RunSummary& summary) {
  return std::ranges::any_of(summary.censuses.of_trainers(), [](const auto& entry) {
    return std::ranges::any_of(entry.second.at_steps, [](const Census& census) {
      return census.holdings.deep && !census.holdings.timed_out;
    });
  });
}

/// The censuses of the trainer that grew most, if there are enough to show what grows with it.
const std::vector<Census>* censuses_of_growth(const RunSummary& summary) {
  const std::vector<Census>* found = nullptr;
  const auto rise = [](const auto& censuses) {
    return censuses.back().level - censuses.front().level;
  };
  for (const auto& [pid, history] : summary.censuses.of_trainers()) {
    if (history.at_steps.size() > 2 && (!found || rise(history.at_steps) > rise(*found))) {
      found = &history.at_steps;
    }
  }
  return found;
}

/// Such a census cannot rule out a Python holder.
bool saw_nothing(const Census& census) {
  return census.holdings.timed_out && census.holdings.holders.empty();
}

NativeState state_in(const Census& census) {
  return census.holdings.native.value_or(NativeState{});
}

/// The kind of file of which ever more are open.
std::optional<evidence::OpenFiles> multiplying_files(const std::vector<Census>& censuses) {
  auto first = state_in(censuses.front()).open_files;
  auto middle = state_in(censuses[censuses.size() / 2]).open_files;
  std::optional<evidence::OpenFiles> found;
  std::int64_t most_added = min_new_files - 1;
  for (const auto& [extension, count] : state_in(censuses.back()).open_files) {
    if (count <= middle[extension] || count - first[extension] <= most_added) continue;
    most_added = count - first[extension];
    found = {extension, {first[extension], count}};
  }
  return found;
}

/// A profiler that was recording at each of the last censuses. One with a schedule takes breaks.
std::optional<NativeUse> lasting_profiler(const std::vector<Census>& censuses) {
  for (const NativeUse& profiler : state_in(censuses.back()).profilers) {
    const auto has_it = [&](const Census& census) {
      return std::ranges::count(state_in(census).profilers, profiler.name, &NativeUse::name) > 0;
    };
    if (std::all_of(censuses.end() - 3, censuses.end(), has_it)) return profiler;
  }
  return std::nullopt;
}

evidence::NativeGrowth native_evidence(const std::vector<Census>& censuses) {
  evidence::NativeGrowth native{.profiler = lasting_profiler(censuses),
                                .open_files = multiplying_files(censuses)};
  for (const Census& census : censuses) {  // only a deep census looks for libraries
    if (const auto state = state_in(census); !state.libraries.empty())
      native.libraries = state.libraries;
  }
  return native;
}

/// Points the finding at the one use that the evidence singles out, if it does.
void locate(Finding& finding, const evidence::NativeGrowth& native) {
  if (native.profiler) {
    finding.holder = native.profiler->holder;
    finding.location = native.profiler->line;
  } else if (native.shapes) {
    finding.location = native.shapes->line;
  } else if (native.libraries.size() == 1) {
    finding.holder = native.libraries.front().holder;
    finding.location = native.libraries.front().line;
  }
}

/// How much the pinned memory that no variable holds rose, if it did so again and again.
Bytes rise_of_pinned_cache(const std::vector<Census>& censuses) {
  const auto cached = [](const Census& census) {
    Bytes bytes = state_in(census).pinned.value_or(0);
    for (const Holder& holder : census.holdings.holders) bytes -= holder.pinned;
    return std::max<Bytes>(bytes, 0);
  };
  const Bytes middle = cached(censuses[censuses.size() / 2]);
  const bool keeps_rising = cached(censuses.front()) < middle && middle < cached(censuses.back());
  return keeps_rising ? cached(censuses.back()) - cached(censuses.front()) : 0;
}

}  // namespace

std::optional<evidence::VaryingShapes> varying_shapes(const RunSummary& summary) {
  const auto* censuses = censuses_of_growth(summary);
  if (censuses == nullptr) return std::nullopt;
  const NativeState last = state_in(censuses->back());
  // A cache that is keyed by shape grows only as long as new shapes appear.
  const auto earlier = state_in((*censuses)[(censuses->size() - 1) / 2]).input_shapes;
  if (last.input_shapes < min_shapes || last.input_shapes <= earlier) return std::nullopt;
  return {{last.input_shapes, last.input_line}};
}

void find_pinned_memory(DiagnosisContext& context) {
  auto& growth = context.growths.shared;
  for (const HolderGrowth& grown : context.growing_holders(growth, &Holder::pinned)) {
    if (context.has_named(*grown.holder)) continue;
    if (growth && growth->unclaimed >= 16.0 * MiB) {
      context.claim(evidence::RetainedPinned{}, *growth, grown.rise_over(growth->window), true);
    } else if (!growth && context.is_large(grown.amount)) {
      context.add(evidence::RetainedPinned{}, grown.amount, grown);
    } else {
      continue;
    }
    set_holder(context.findings.back(), grown);
  }

  const auto* censuses = censuses_of_growth(context.summary);
  if (!growth || !growth->is_mostly_unclaimed() || censuses == nullptr) return;
  const Bytes rise = rise_of_pinned_cache(*censuses);
  if (static_cast<double>(rise) < growth->unclaimed / 2) return;
  const NativeState last = state_in(censuses->back());
  const evidence::PinnedCache cache{.pinned = last.pinned.value_or(0), .cache_rise = rise};
  context.claim(cache, *growth, growth->unclaimed, true).location = last.input_line;
}

void find_native_growth(DiagnosisContext& context) {
  auto& growth = context.growths.trainer;
  const auto* censuses = censuses_of_growth(context.summary);
  if (!growth || censuses == nullptr || std::ranges::all_of(*censuses, saw_nothing)) return;
  evidence::NativeGrowth native = native_evidence(*censuses);
  native.shapes = varying_shapes(context.summary);
  const double claimed = growth->trend.rise - growth->unclaimed;
  const double in_use = growth->rise_of(&CompactSample::heap_used).value_or(0);
  const double bytes = std::min(in_use - claimed, growth->unclaimed);
  native.heap_used_rate = growth->rate_of(in_use);

  // Python may hold the memory after all, through objects that do not report their size.
  auto holders = context.growing_holders(growth, &Holder::opaque);
  if (holders.empty() && native.open_files) holders = context.growing_holders({}, &Holder::opaque);
  std::erase_if(holders,
                [&](const HolderGrowth& grown) { return context.has_named(*grown.holder); });
  // Anomaly detection costs little unless graphs are kept, so any other suspect comes first.
  const bool has_others = !holders.empty() || !native.libraries.empty() || native.shapes;
  const bool is_anomaly_mode = native.profiler && native.profiler->name == "anomaly_mode";
  if (is_anomaly_mode && has_others) native.profiler.reset();
  // A profiler's small records, and a library that maps its own memory, are mostly outside malloc's
  // bytes in use.
  const bool has_suspect =
      (native.profiler && !is_anomaly_mode) || (native.open_files && !holders.empty());
  const bool is_in_heap = bytes >= std::max(32.0 * MiB, 0.3 * growth->trend.rise);
  if (!is_in_heap && !(has_suspect && growth->is_mostly_unclaimed())) return;
  const double share = claimed > 0 && is_in_heap ? bytes : growth->unclaimed;

  if (native.profiler || holders.empty()) {
    const bool is_confirmed =
        native.profiler ? !is_anomaly_mode : has_complete_deep_census(context.summary);
    locate(context.claim(native, *growth, share, is_confirmed), native);
  } else if (native.open_files) {
    set_holder(context.claim(native, *growth, share, true), holders.front());
  } else {
    set_holder(context.claim(evidence::RetainedOpaqueObjects{}, *growth, bytes, false),
               holders.front());
  }
}

}  // namespace lowtide
