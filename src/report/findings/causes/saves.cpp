#include <algorithm>

#include "report/findings/causes/causes.h"
#include "report/findings/causes/copies.h"
#include "report/findings/phrases.h"

// The sentences on saves and loads.
namespace lowtide {
namespace {

constexpr std::size_t max_parts_named = 3;

bool is_lightnings(const CopyOrigin& origin) {
  return origin.library.value_or("").find("lightning") != std::string::npos;
}

/// Whether --fix knows this way of copying. See docs/reference/fix.md.
bool can_be_put_in_a_file(const Holder& holder) {
  const CopyOrigin origin = holder.origin.value_or(CopyOrigin{});
  if (evidence::is_buffer(holder)) return holder.kind == "BytesIO";
  const bool is_not_torchs = origin.call == "numpy" || origin.call == "astype" ||
                             origin.call == "copy" || origin.call == "pin_memory";
  return origin.source && origin.call && !is_not_torchs && origin.components.empty();
}

std::string role_in_save(const Holder& holder) {
  const CopyOrigin origin = holder.origin.value_or(CopyOrigin{});
  if (evidence::is_buffer(holder)) return "holds the whole file in memory";
  if (origin.restored_at) return "is a backup that the weights are restored from";
  if (origin.dtype) return fmt::format("is a copy of the weights in `{}`", *origin.dtype);
  return "is a copy of the weights";
}

/// For a copy that nothing but the save reads.
void advise_on_saved_copy(FindingWriter& out, const CopyOrigin& origin, bool is_model) {
  const auto made = format_line(origin.line, "the line that copies");
  const auto model = origin.source.value_or("model");
  const auto file = origin.file.value_or("path");
  const auto dtype = origin.dtype ? ", dtype=" + *origin.dtype : "";
  if (origin.writer == "save_pretrained") {
    out.remedy(
        "Replace the copy at {} and its save with `save_pretrained({}, {}{})`, from "
        "`lowtide.integrations.transformers` or `.diffusers`.",
        made, model, file, dtype);
  } else if (origin.dtype && (is_model || origin.is_nested)) {
    out.remedy(
        "In place of the copy at {}, write the weights to a file of their own with "
        "`lowtide.save({}, {}{})`, which converts as it writes. Do not cast `{}` itself.",
        made, model, origin.is_nested ? "weights_path" : file, dtype, model);
  } else {
    const bool is_whole_model = origin.call == "deepcopy" && origin.source && !origin.is_nested;
    out.remedy(
        "Drop the {} at {}, and save the weights themselves with `lowtide.save({}, {}{})`{}.",
        origin.dtype ? "cast" : "`" + origin.call.value_or("copy") + "`", made,
        is_whole_model ? model : "state", file, dtype,
        origin.dtype ? ", which converts as it writes" : "");
    if (!is_whole_model) out.remedy("`state` is what you save now, but of the live tensors.");
    // A job that died while copying has not shown whether it would have cast the copy.
    if (!origin.dtype && out.finding.last_climb) {
      out.remedy("If the copy is cast, pass its `dtype=` too.");
    }
  }
}

void advise_on_part(FindingWriter& out, const Holder& holder) {
  const CopyOrigin origin = holder.origin.value_or(CopyOrigin{});
  if (is_lightnings(origin)) {
    out.remedy(
        "Give the `Trainer` `plugins=[CheckpointIO()]`, from `lowtide.integrations.lightning`, "
        "which writes the checkpoint straight to its file.");
  } else if (origin.library && !origin.restored_at && !origin.for_save) {
    out.remedy("The copy is made inside {}. Where you can, save with `lowtide.save(state, path)`.",
               *origin.library);
  } else if (evidence::is_buffer(holder)) {
    out.remedy(
        "Save to a path: `lowtide.save(state, path)` writes straight to the file, and replaces the "
        "old one only when it is done.");
  } else if (!origin.components.empty()) {
    advise_on_pipeline(out, origin);
  } else if (origin.restored_at || (holder.origin && !origin.for_save)) {
    advise_on_backup(out, origin);
  } else if (origin.is_only_saved) {
    advise_on_saved_copy(out, origin, holder.modules > 0);
  } else if (holder.origin && !origin.writer) {
    out.remedy(
        "The weights may change before the save, so write them where they are copied: replace {} "
        "with `lowtide.save({}, path{})`.",
        format_line(origin.line, "the copy"), origin.source.value_or("model"),
        origin.dtype ? ", dtype=" + *origin.dtype : "");
  } else if (holder.origin) {
    out.remedy(
        "The values that {} builds may differ from the live ones, so make each only as it is "
        "written: give `lowtide.save` a `lowtide.deferred(function, shape, dtype)` or a "
        "`lowtide.concat(parts)` in its place.",
        format_line(origin.line, "the job"));
  } else {
    out.remedy(
        "If the copy is only saved, call `lowtide.save(model, path, dtype=...)` in its place, "
        "which converts as it writes. If the weights are restored from it, keep it in a file.");
  }
}

void advise_on_load(FindingWriter& out, const CopyOrigin& origin) {
  const auto file = origin.file.value_or("path");
  if (origin.library) {
    out.remedy(
        "The file is read inside {}. Where you can, use `lowtide.load(path, into=model)`, which "
        "reads straight into the model.",
        *origin.library);
  } else if (origin.into.empty()) {
    out.remedy(
        "`lowtide.load({}, into=...)` reads straight into the model. Give it the model or, "
        "for a file with several parts, a dict of what takes each.",
        file);
  } else {
    const bool is_whole = origin.into.contains("");
    out.remedy(
        "Replace the load and `load_state_dict` with `lowtide.load({}, into={})`, which reads "
        "straight into the model{}.",
        file, is_whole ? origin.into.at("") : format_dict(origin.into),
        is_whole ? "" : " and returns that dict, filled in");
  }
  if (origin.can_map) out.remedy("Or pass `mmap=True` to `torch.load`.");
}

}  // namespace

void write(FindingWriter& out, const evidence::SaveCopy& copy) {
  out.summary("Saving takes {} of extra {}.", out.size, out.memory);
  const auto named = std::min(copy.parts.size(), max_parts_named);
  for (std::size_t index = 0; index < named; ++index) {
    const auto& [holder, bytes] = copy.parts[index];
    if (index > 0 && bytes < out.finding.bytes / 10) break;
    const auto role = role_in_save(holder);
    out.summary("{} {}.", describe_copy(holder), role);
    const CopyOrigin origin = holder.origin.value_or(CopyOrigin{});
    if (origin.line && bytes <= out.finding.bytes) {
      out.evidence("{} builds {} of it{}.", format_line(origin.line, ""), format_size(bytes),
                   origin.restored_at
                       ? ", and " + format_line(origin.restored_at, "") + " writes that back"
                       : "");
    }
    const auto is_buffer = [](const auto& part) { return evidence::is_buffer(part.holder); };
    const auto first_buffer = std::ranges::find_if(copy.parts, is_buffer);
    if (!evidence::is_buffer(holder) || &*first_buffer == &copy.parts[index]) {
      advise_on_part(out, holder);
    }
  }
  if (!out.finding.on_gpu && can_be_put_in_a_file(out.holder)) {
    out.offer_fix("keeps such a copy on disk instead");
  }
  if (copy.writer_bytes > 0) {
    out.evidence("The save call itself takes another {}.", format_size(copy.writer_bytes));
  }
  out.evidence("A census saw that {}.", out.when);
}

void write(FindingWriter& out, const evidence::Transient& transient) {
  const bool is_save = transient.cause == Cause::save_spike;
  out.summary("{} takes {} of extra {}, which is freed afterwards.", is_save ? "Saving" : "Loading",
              out.size, out.memory);
  out.evidence("It peaks at {}.", format_size(transient.peak));
  if (!is_save) {
    advise_on_load(out, {});
    return;
  }
  out.remedy("Save with `lowtide.save(state, path)`, which writes a small piece at a time.");
  out.offer_fix("does that for `torch.save` and `save_file` to a path");
}

void write(FindingWriter& out, const evidence::CheckpointReadWhole& /*checkpoint*/) {
  out.summary("A checkpoint of {} is read into memory whole, beside the model's own weights.",
              out.size);
  if (out.finding.holder) out.summary("{} holds it.", describe_copy(out.holder));
  out.evidence("A census {} found tensors from a load that no module uses.", out.when);
  advise_on_load(out, out.holder.origin.value_or(CopyOrigin{}));
}

void write(FindingWriter& out, const evidence::BuiltBesideCheckpoint& /*checkpoint*/) {
  out.summary("A model is built with weights of its own, beside a loaded checkpoint of {}.",
              out.size);
  if (out.finding.holder)
    out.summary("{} holds the checkpoint.", name_variable(*out.finding.holder));
  out.evidence("A census found tensors from a load that are named as weights, and in no module.");
  out.remedy(
      "If the checkpoint is for this model, build it under `with torch.device(\"meta\"):`, and "
      "pass `assign=True` to `load_state_dict`. It then takes the loaded tensors, in their dtype. "
      "Make any optimizer, any tie between weights and any buffer that the file lacks afterwards.");
  out.remedy("If it is for another, which has its values already, delete it first.");
}

void write(FindingWriter& out, const evidence::CheckpointKept& /*checkpoint*/) {
  out.summary("A loaded checkpoint of {} stays in memory beside the model's own weights.",
              out.size);
  out.blame_holder("holds it");
  out.holder_evidence("still held it {}", out.when);
  out.evidence(
      "Its tensors came from a load and have the weights' shapes, but no module or optimizer uses "
      "them.");
  const CopyOrigin origin = out.holder.origin.value_or(CopyOrigin{});
  advise_on_load(out, origin);
  if (origin.references.empty()) {
    out.remedy("Or else delete it once it is applied.");
  } else if (origin.needed_at) {
    out.remedy("Or else copy out what {} reads from it, and then add `{}`.",
               format_line(origin.needed_at, ""), format_release(origin.references));
  } else {
    out.remedy("Or else add `{}` after {}, which frees it for the rest of the run.",
               format_release(origin.references), format_line(origin.read_at, "it is applied"));
  }
}

}  // namespace lowtide
