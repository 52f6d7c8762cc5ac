#include <fmt/format.h>

#include "monitor/diagnose/causes/causes.h"
#include "monitor/diagnose/spike.h"

namespace lowtide {
namespace {

bool is_buffer(const Holder& holder) {
  return holder.kind == "BytesIO" || holder.kind == "bytes" || holder.kind == "bytearray";
}

Bytes made_for_the_save(const Holder& holder, const CensusHistory& history, const Census& census) {
  const Figure figure = is_buffer(holder) ? figures::bytes : figures::like_weights;
  return figure(holder) - (holder.path ? figure_in(history.before(census), holder, figure) : 0);
}

}  // namespace

void find_save_spike(DiagnosisContext& context) {
  if (const auto spike = find_spike(context, "save", made_for_the_save)) {
    Finding& finding = add_spike(context, "save-spike", *spike);
    finding.summary =
        fmt::format("Saving takes {} more than training holds.", format_size(spike->bytes));
    const bool is_in_memory = is_buffer(*spike->holder);
    blame(finding, *spike->holder, *spike->census,
          is_in_memory ? "holds the whole file in memory"
                       : "is a copy of the state, made before the save call");
    finding.remedy = is_in_memory
                         ? "Save to a path. `lowtide.save(state, path)` streams it, and is atomic."
                         : "Drop the cast, clone or move, and call "
                           "`lowtide.save(model.state_dict(), path, dtype=...)`, which "
                           "casts as it streams. Changing only the writer cannot help: the copy "
                           "exists before it is called.";
    finding.remedy += is_in_memory ? " `--fix` cannot help with a save into memory."
                                   : " For that reason `--fix` cannot either.";
  } else if (const auto excursion = find_transient(context, "save")) {
    Finding& finding = add_transient(context, "save", *excursion);
    finding.remedy = "Save with `lowtide.save(state, path)`, which streams through a small buffer.";
    if (!context.summary.header.fix) {
      finding.remedy += " `--fix` does that for `torch.save` and `save_file` to a path.";
    }
  } else {
    return;
  }
  weigh_against_training(context, context.findings.back(), "save");
}

}  // namespace lowtide
