#include "report/findings/finding_writer.h"
#include "report/findings/phrases.h"

namespace lowtide {
namespace {

constexpr const char* load_in_place =
    "Resume with `lowtide.load(path, into=model)`, which reads straight into the live tensors.";
constexpr const char* turn_gradients_off =
    "Validate under `torch.no_grad()`, or in `with lowtide.validation(model):`.";

}  // namespace

void FindingWriter::write_transient(std::string_view phase, Bytes peak) {
  summary("Memory rises by {} inside a {}, and falls again.", size_, phase);
  evidence("It peaks at {}.", format_size(peak));
}

void FindingWriter::write(const evidence::SaveCopy& copy) {
  summary("Saving takes {} more than training holds.", size_);
  if (copy.is_file_in_memory) {
    name_holder("holds the whole file in memory");
    remedy(
        "Save to a path. `lowtide.save(state, path)` streams it, and is atomic. `--fix` cannot "
        "help with a save into memory.");
  } else {
    name_holder("is a copy of the state, made before the save call");
    remedy(
        "Drop the cast, clone or move, and call `lowtide.save(model.state_dict(), path, "
        "dtype=...)`, which casts as it streams. Changing only the writer cannot help: the copy "
        "exists before it is called. For that reason `--fix` cannot either.");
  }
}

void FindingWriter::write(const evidence::TransientInSave& transient) {
  write_transient("save", transient.peak);
  remedy("Save with `lowtide.save(state, path)`, which streams through a small buffer.");
  if (!finding_.ran_with_fix)
    remedy("`--fix` does that for `torch.save` and `save_file` to a path.");
}

void FindingWriter::write(const evidence::CheckpointReadWhole& /*checkpoint*/) {
  summary("A checkpoint of {} is read whole, beside the live weights.", size_);
  name_holder("holds it");
  remedy(load_in_place);
}

void FindingWriter::write(const evidence::CheckpointKept& /*checkpoint*/) {
  summary("A loaded checkpoint of {} stays in memory beside the live weights.", size_);
  name_holder("still held it " + when_);
  evidence(
      "Its tensors came from a load and have the weights' shapes, but no module or optimizer uses "
      "them.");
  remedy("Delete it once it is applied. {}", load_in_place);
}

void FindingWriter::write(const evidence::TransientInLoad& transient) {
  write_transient("load", transient.peak);
  remedy(load_in_place);
}

void FindingWriter::write(const evidence::ValidationHolder& validation) {
  using enum evidence::ValidationHolder::Contents;
  summary("Validation takes {} more than training holds.", size_);
  if (validation.contents == graphs) {
    name_holder(fmt::format("gathers {} with their graphs, since gradients are left on",
                            format_count(holder_.graphs, "tensor")));
    remedy(turn_gradients_off);
  } else if (validation.contents == weights_backup) {
    name_holder("is a backup of the weights");
    remedy(
        "`with lowtide.validation(model, ema=ema):` swaps the averages in and out with no backup.");
  } else {
    name_holder("gathers the outputs of every batch");
    remedy(
        "Reduce each batch to what the metric needs, such as counts or predicted classes, before "
        "you keep it.");
  }
}

void FindingWriter::write(const evidence::ValidationPeak& validation) {
  summary("Validation peaks {} above training{}.", size_,
          validation.has_gradients ? ", and gradients are left on" : "");
  evidence("It reaches {}, where training had reached {}.", format_size(validation.peak),
           format_size(validation.training_peak));
  if (validation.has_gradients) {
    evidence("Autograd records graphs there, and no backward follows.");
    remedy(turn_gradients_off);
  } else {
    remedy(
        "Validate in smaller batches, or make room with `lowtide.validation(model, "
        "park=[optimizer])`.");
  }
}

void FindingWriter::write(const evidence::DuplicateWeights& duplicate) {
  evidence(
      "Its tensors have the shapes of live weights and nearly their values, and were not there "
      "when training began.");
  if (duplicate.is_in_validation) {
    summary("Validation makes a second copy of {} of live weights.", size_);
    name_holder("is the copy");
    remedy(
        "Validate on the live modules: `lowtide.pipeline(cls, path, components=...)` builds a "
        "pipeline around them, and `lowtide.validation(model)` switches them over and back.");
  } else {
    summary("A second copy of {} of live weights appeared {}.", size_, when_);
    name_holder("holds it");
    remedy(
        "Unless training needs it, write it to disk with `lowtide.save`, or use the live modules "
        "through `lowtide.pipeline`.");
  }
}

void FindingWriter::write(const evidence::IdleWeights& idle) {
  summary("{} of weights stay in memory, but are neither trained nor called.", size_);
  name_holder(fmt::format("holds {} of them", format_size(holder_.unused)));
  evidence(
      "No optimizer has them, and none of their modules ran in the {} that lowtide listened to.",
      format_count(idle.steps_traced, "step"));
  remedy("If they are done with, drop every reference to them; `del` removes only one.");
}

}  // namespace lowtide
