#include <fmt/ranges.h>

#include <algorithm>

#include "report/findings/causes/causes.h"
#include "report/findings/causes/copies.h"
#include "report/findings/phrases.h"

// The sentences on models that exist twice, or are never used.
namespace lowtide {
namespace {

void advise_on_second_model(FindingWriter& out, const CopyOrigin& origin, bool has_average) {
  const auto made = format_line(origin.line, "the job");
  const auto live = origin.twin.value_or(origin.source.value_or("model"));
  const auto named = origin.twin || origin.source ? "`" + live + "`" : "model";
  if (!origin.components.empty()) {
    advise_on_pipeline(out, origin);
    out.remedy("Do that inside `with lowtide.validation(...):`, which puts their modes back.");
  } else if (origin.restored_at) {
    advise_on_backup(out, origin);
  } else if (origin.has_same_values) {
    out.remedy("Use the live {} in place of what {} builds, inside `with lowtide.validation({}):`.",
               named, made, live);
    if (origin.dtype) {
      out.remedy("Do not cast it: run it under `torch.autocast(device_type, {})`.", *origin.dtype);
    }
  } else {
    out.remedy(
        "If what {} builds is to have the same weights, use the live {} in its place, inside `with "
        "lowtide.validation({}):`.",
        made, named, live);
    if (origin.is_of_frozen) return;
    out.remedy(
        "To try other weights, `lowtide.save({0}, \"live.pt\")`, load those into it, and "
        "afterwards `lowtide.load(\"live.pt\", into={0})`.",
        live);
    if (has_average) {
      out.remedy("For a `lowtide.EMA`, `lowtide.validation({}, ema=ema)` does that swap.", live);
    }
  }
}

void write_kept_copy(FindingWriter& out, const CopyOrigin& origin, bool is_average) {
  const auto model = origin.source.value_or("model");
  out.summary("A second copy of the model's weights takes {} of {}.", out.size, out.memory);
  out.evidence("A census found it {}.", out.when);
  out.summary("{} {}.", describe_copy(out.holder),
              origin.is_best ? "keeps the best weights so far" : "holds it");
  if (origin.is_best) {
    out.remedy(
        "Keep them in a file: replace {} with `lowtide.save({}, \"best.pt\")`, and get them back{} "
        "with `lowtide.load(\"best.pt\", into={})`.",
        format_line(origin.line, "the copy"), model,
        origin.restored_at ? " at " + format_line(origin.restored_at, "") : "", model);
  } else if (!origin.components.empty()) {
    advise_on_pipeline(out, origin);
  } else if (is_average) {
    out.remedy(
        "An average needs its copy. `lowtide.EMA({}, dtype=torch.bfloat16)` keeps a smaller one, "
        "of the trained weights only.",
        model);
    out.saves_at_most();
    out.setting("Turn the EMA off, if you can do without it.");
  } else {
    out.remedy("Unless training reads it, keep it in a file, with `lowtide.save`, or drop it.");
  }
}

}  // namespace

void write(FindingWriter& out, const evidence::DuplicateWeights& duplicate) {
  using enum evidence::DuplicateWeights::When;
  const CopyOrigin origin = out.holder.origin.value_or(CopyOrigin{});
  if (duplicate.has_equal_values) {
    out.evidence("Its tensors have the shapes of live weights, and nearly their values.");
  } else {
    out.evidence("Its tensors have the shapes of live weights{}.",
                 duplicate.when == short_of_memory ? ", and may not have been filled in yet" : "");
  }
  if (duplicate.when == throughout) {
    write_kept_copy(out, origin, duplicate.has_average);
    return;
  }
  if (duplicate.when == in_validation) {
    out.summary("Validation makes a second copy of the model, which takes {} of {}.", out.size,
                out.memory);
  } else {
    out.summary("A second copy of the model had taken {} when {} ran short.", out.size, out.memory);
  }
  out.summary("{} {}.", describe_copy(out.holder),
              origin.builds_model ? "was still being built" : "is the copy");
  out.evidence("A census found it {}, and it was not there at the step before.", out.when);
  advise_on_second_model(out, origin, duplicate.has_average);
  if (duplicate.when == in_validation) out.setting("{}", skip_validation);
}

void write(FindingWriter& out, const evidence::RepeatedModel& /*repeated*/) {
  out.summary("The same model is loaded more than once, and the extra copies take {}.", out.size);
  out.blame_holder("holds a copy");
  out.holder_evidence("holds {} of that",
                      format_size(std::min(out.holder.repeated, out.finding.bytes)));
  out.evidence("A census {} found models of one class, with the same shapes and sampled values.",
               out.when);
  out.remedy(
      "Unless the job changes one of them, load it once and give every user that model: for "
      "example, put `@functools.cache` on a function that takes the path and returns the model.");
}

void write(FindingWriter& out, const evidence::IdleWeights& idle) {
  const CopyOrigin origin = out.holder.origin.value_or(CopyOrigin{});
  const auto& references = origin.references;
  out.summary("{} of weights stay in memory, but are neither trained nor used.", out.size);
  out.blame_holder("holds them");
  out.holder_evidence("holds {} of them",
                      format_size(std::min(out.holder.unused, out.finding.bytes)));
  if (references.size() > 1) out.evidence("`{}` all keep them.", fmt::join(references, "`, `"));
  out.evidence(
      "No optimizer has them, and none of their modules ran in the {} that lowtide listened to.",
      format_count(idle.steps_traced, "step"));
  if (references.empty()) {
    out.remedy("If they are done with, drop every reference to them; `del` removes only one.");
  } else if (origin.needed_at) {
    out.remedy("{} may still use them. If it does, build them only there; if not, add `{}`.",
               format_line(origin.needed_at, ""), format_release(references));
  } else {
    out.remedy("If they are done with, drop every reference: add `{}` after {}.",
               format_release(references), format_line(origin.read_at, "their last use"));
  }
}

}  // namespace lowtide
