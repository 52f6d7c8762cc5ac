#include "monitor/diagnose/causes/causes.h"
#include "monitor/diagnose/spike.h"

namespace lowtide {
namespace {

bool is_buffer(const Holder& holder) {
  return holder.kind == "BytesIO" || holder.kind == "bytes" || holder.kind == "bytearray";
}

Bytes made_for_save(const Holder& holder, const CensusHistory& history, const Census& census) {
  const auto size = is_buffer(holder) ? &Holder::bytes : &Holder::like_weights;
  return holder.*size - (holder.path ? value_in(history.step_before(census), holder, size) : 0);
}

}  // namespace

void find_save_spike(DiagnosisContext& context) {
  if (const auto spike = find_spike(context, "save", made_for_save)) {
    const evidence::SaveCopy copy{.is_file_in_memory = is_buffer(*spike->holder)};
    set_holder(add_spike(context, copy, *spike), *spike->holder, *spike->census);
  } else if (const auto transient = find_transient(context, "save")) {
    add_transient(context, evidence::TransientInSave{transient->peak}, *transient);
  } else {
    return;
  }
  demote_if_below_training(context, context.findings.back(), "save");
}

}  // namespace lowtide
