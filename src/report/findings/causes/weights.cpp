#include "report/findings/causes/causes.h"
#include "report/findings/phrases.h"

// The sentences on saves, loads, validations and copies of weights.
namespace lowtide {
namespace {

constexpr const char* save_streaming =
    "Save with `lowtide.save(state, path)`, which streams through a small buffer.";
constexpr const char* load_in_place =
    "Resume with `lowtide.load(path, into=model)`, which reads straight into the live tensors.";
constexpr const char* turn_gradients_off =
    "Validate under `torch.no_grad()`, or in `with lowtide.validation(model):`.";

}  // namespace

void write(FindingWriter& out, const evidence::SaveCopy& copy) {
  out.summary("Saving takes {} more than training holds.", out.size);
  if (copy.is_file_in_memory) {
    out.name_holder("holds the whole file in memory");
    out.remedy(
        "Save to a path. `lowtide.save(state, path)` streams it, and is atomic. `--fix` cannot "
        "help with a save into memory.");
  } else {
    out.name_holder("is a copy of the state, made before the save call");
    out.remedy(
        "Drop the cast, clone or move, and call `lowtide.save(model.state_dict(), path, "
        "dtype=...)`, which casts as it streams. Changing only the writer cannot help: the copy "
        "exists before it is called. For that reason `--fix` cannot either.");
  }
}

void write(FindingWriter& out, const evidence::Transient& transient) {
  const bool is_save = transient.cause == Cause::save_spike;
  out.summary("Memory rises by {} inside a {}, and falls again.", out.size,
              is_save ? "save" : "load");
  out.evidence("It peaks at {}.", format_size(transient.peak));
  out.remedy("{}", is_save ? save_streaming : load_in_place);
  if (is_save && !out.finding.ran_with_fix) {
    out.remedy("`--fix` does that for `torch.save` and `save_file` to a path.");
  }
}

void write(FindingWriter& out, const evidence::CheckpointReadWhole& /*checkpoint*/) {
  out.summary("A checkpoint of {} is read whole, beside the live weights.", out.size);
  out.name_holder("holds it");
  out.remedy(load_in_place);
}

void write(FindingWriter& out, const evidence::CheckpointKept& /*checkpoint*/) {
  out.summary("A loaded checkpoint of {} stays in memory beside the live weights.", out.size);
  out.name_holder("still held it {}", out.when);
  out.evidence(
      "Its tensors came from a load and have the weights' shapes, but no module or optimizer uses "
      "them.");
  out.remedy("Delete it once it is applied. {}", load_in_place);
}

void write(FindingWriter& out, const evidence::ValidationHolder& validation) {
  using enum evidence::ValidationHolder::Contents;
  out.summary("Validation takes {} more than training holds.", out.size);
  if (validation.contents == graphs) {
    out.name_holder("gathers {} with their graphs, since gradients are left on",
                    format_count(out.holder.graphs, "tensor"));
    out.remedy(turn_gradients_off);
  } else if (validation.contents == weights_backup) {
    out.name_holder("is a backup of the weights");
    out.remedy(
        "`with lowtide.validation(model, ema=ema):` swaps the averages in and out with no backup.");
  } else {
    out.name_holder("gathers the outputs of every batch");
    out.remedy(
        "Reduce each batch to what the metric needs, such as counts or predicted classes, before "
        "you keep it.");
  }
}

void write(FindingWriter& out, const evidence::ValidationPeak& validation) {
  out.summary("Validation peaks {} above training{}.", out.size,
              validation.has_gradients ? ", and gradients are left on" : "");
  out.evidence("It reaches {}, where training had reached {}.", format_size(validation.peak),
               format_size(validation.training_peak));
  if (validation.has_gradients) {
    out.evidence("Autograd records graphs there, and no backward follows.");
    out.remedy(turn_gradients_off);
  } else {
    out.remedy(
        "Validate in smaller batches, or make room with `lowtide.validation(model, "
        "park=[optimizer])`.");
  }
}

void write(FindingWriter& out, const evidence::DuplicateWeights& duplicate) {
  out.evidence(
      "Its tensors have the shapes of live weights and nearly their values, and were not there "
      "when training began.");
  if (duplicate.is_in_validation) {
    out.summary("Validation makes a second copy of {} of live weights.", out.size);
    out.name_holder("is the copy");
    out.remedy(
        "Validate on the live modules: `lowtide.pipeline(cls, path, components=...)` builds a "
        "pipeline around them, and `lowtide.validation(model)` switches them over and back.");
  } else {
    out.summary("A second copy of {} of live weights appeared {}.", out.size, out.when);
    out.name_holder("holds it");
    out.remedy(
        "Unless training needs it, write it to disk with `lowtide.save`, or use the live modules "
        "through `lowtide.pipeline`.");
  }
}

void write(FindingWriter& out, const evidence::IdleWeights& idle) {
  out.summary("{} of weights stay in memory, but are neither trained nor called.", out.size);
  out.name_holder("holds {} of them", format_size(out.holder.unused));
  out.evidence(
      "No optimizer has them, and none of their modules ran in the {} that lowtide listened to.",
      format_count(idle.steps_traced, "step"));
  out.remedy("If they are done with, drop every reference to them; `del` removes only one.");
}

}  // namespace lowtide
