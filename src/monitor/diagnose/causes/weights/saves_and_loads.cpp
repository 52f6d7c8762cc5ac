#include <algorithm>

#include "monitor/diagnose/causes/causes.h"
#include "monitor/diagnose/causes/weights/holder_spike.h"

// Detectors of copies that are made to save, and of checkpoints that are read whole or kept.
namespace lowtide {
namespace {

Bytes made_for_save(const Holder& holder, const CensusHistory& history, const Census& census) {
  const CopyOrigin& origin = origin_of(holder);
  const Census* step = history.step_before(census);
  const Census* before = holder.path ? step : nullptr;
  const bool is_in_save = was_taken_in(census, "save");
  if (evidence::is_buffer(holder)) {
    const Bytes added = is_in_save ? holder.bytes - value_in(before, holder, &Holder::bytes) : 0;
    // A buffer reserves up to an eighth more than it has been given, and never touches that.
    return std::clamp(census.rise, std::min(added / 9 * 8, added), added);
  }
  if (origin.is_best || holder.loaded > holder.like_weights / 2) return 0;
  const Bytes copied = new_like_weights(holder, history, census);
  if (origin.for_save) {  // fused or quantised tensors have shapes of their own
    const Bytes added = total_bytes(holder) - value_in(before, holder, total_bytes);
    return std::max(copied, origin.source ? std::min(origin.bytes, added) : 0);
  }
  // A model that is not saved is a duplicate, and with no step before, any copy may be old.
  const bool is_unrelated =
      holder.origin && !origin.library && (holder.modules > 0 || step == nullptr);
  return is_in_save && !is_unrelated ? copied : 0;
}

/// What the writer took for itself, beyond the copies that a census saw.
Bytes taken_by_writer(const DiagnosisContext& context, const HolderSpike& spike) {
  const auto phase = context.summary.peaks.spike_in("save");
  if (!phase || is_mostly_on_gpu(spike.holder())) return 0;
  Bytes unseen = phase->rise_within;
  for (const evidence::SpikePart& part : spike.parts) {
    if (evidence::is_buffer(part.holder) || origin_of(part.holder).library) unseen -= part.bytes;
  }
  return unseen >= std::max(32 * MiB, spike.bytes / 8) ? unseen : 0;
}

bool find_kept_checkpoint(DiagnosisContext& context) {
  for (const auto& [pid, history] : context.summary.censuses.of_trainers()) {
    if (!history.has_steps || history.at_steps.empty()) continue;
    const Census& last = history.at_steps.back();
    Bytes bytes = 0;
    const Holder* largest = nullptr;
    for (const Holder& holder : last.holdings.holders) {
      bytes += holder.loaded;
      if (largest == nullptr || holder.loaded > largest->loaded) largest = &holder;
    }
    if (largest == nullptr || !context.is_large(bytes) || context.has_named(*largest)) continue;

    Finding& finding =
        context.add(evidence::CheckpointKept{}, bytes, history.at_steps.front().time, last.time);
    finding.on_gpu = is_mostly_on_gpu(*largest);
    set_copy_holder(finding, *largest, last);
    return true;
  }
  return false;
}

}  // namespace

void find_save_spike(DiagnosisContext& context) {
  auto spike = find_holder_spike(context, made_for_save);
  if (!spike && context.summary.is_short_of_ram()) {
    spike = find_unfinished_spike(context, [](const CopyOrigin& origin, auto&&...) {
      return origin.for_save && !origin.is_best;
    });
  }
  if (!spike) {
    add_transient(context, Cause::save_spike, "save");
    return;
  }
  const evidence::SaveCopy copy{.parts = spike->parts,
                                .writer_bytes = taken_by_writer(context, *spike)};
  spike->bytes += copy.writer_bytes;
  demote_if_below_training(context, add_holder_spike(context, copy, *spike), "save",
                           spike->census->level);
}

void find_load_spike(DiagnosisContext& context) {
  if (find_kept_checkpoint(context)) return;
  // A load in the midst of training is probably how the duplicate weights were made.
  const bool has_duplicate = context.has(Cause::duplicate_weights);
  if (has_duplicate && !context.summary.trains()) return;
  const auto loaded = [&](const Holder& holder, const CensusHistory& history,
                          const Census& census) -> Bytes {
    if (has_duplicate && history.step_before(census)) return 0;
    // A job that reads the checkpoint first has its peak later, as it builds the model.
    const bool is_users = holder.origin && !holder.origin->library;
    return census.holdings.moment == "load" || is_users ? holder.loaded : 0;
  };
  if (const auto spike = find_holder_spike(context, loaded)) {
    Finding& finding = add_holder_spike(context, evidence::CheckpointReadWhole{}, *spike);
    demote_if_below_training(context, finding, "load", spike->census->level);
  } else if (!has_duplicate) {
    add_transient(context, Cause::load_spike, "load");
  }
}

}  // namespace lowtide
