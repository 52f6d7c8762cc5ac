#include <fmt/ranges.h>

#include "report/findings/causes/causes.h"
#include "report/findings/phrases.h"

// The sentences on native libraries, their handles, profilers and pinned memory.
namespace lowtide {
namespace {

void write_profiler(FindingWriter& out, const NativeUse& profiler) {
  if (profiler.name == "profiler") {
    out.summary("torch's profiler is on all that time, and keeps a record of every operation.");
    out.remedy(
        "Profile a few steps only: give `torch.profiler.profile` a "
        "`schedule=torch.profiler.schedule(wait=1, warmup=1, active=3, repeat=1)`, and call its "
        "`step()` after each. Or remove the profiler.");
  } else if (profiler.name == "memory_history") {
    out.summary("torch is recording the GPU's memory history, which never stops growing.");
    out.remedy("Pass `max_entries=100_000` to `_record_memory_history`, or remove the call.");
  } else if (profiler.name == "tracemalloc") {
    out.summary("`tracemalloc` is on, and its records of Python's objects grow as much.");
    out.remedy("Remove `tracemalloc.start()`, or call `tracemalloc.stop()` after a few steps.");
  } else {
    out.summary("Anomaly detection is on, and keeps a record of every operation.");
    out.remedy("Turn it off: remove `set_detect_anomaly(True)` or `detect_anomaly()`.");
  }
}

std::string format_files(const evidence::OpenFiles& files) {
  return files.extension.empty() ? "files" : fmt::format("`{}` files", files.extension);
}

void write_handles(FindingWriter& out, const evidence::OpenFiles& files) {
  const auto& kind = out.holder.item_kind;
  out.blame_holder("keeps more and more files open");
  out.holder_evidence("kept {} open {}, and the library holds memory for each",
                      kind ? fmt::format("`{}` handles", *kind) : format_files(files), out.when);
  out.remedy(
      "Close each file once it has been read, as a `with` block does, or keep only the last few "
      "open.");
  if (kind && kind->starts_with("h5py")) {
    out.remedy("Each open dataset has a chunk cache, which `File(..., rdcc_nbytes=0)` turns off.");
  }
}

void write_libraries(FindingWriter& out, const std::vector<NativeUse>& libraries) {
  if (libraries.size() == 1) {
    const std::string& name = libraries.front().name;
    out.evidence("Apart from torch and NumPy, the only native library in the loop is `{}`.", name);
    out.remedy(
        "Close or free what `{}` allocates each time, or limit its cache. A rerun without that "
        "call shows whether it is the cause.",
        name);
    return;
  }
  std::vector<std::string> uses;
  uses.reserve(libraries.size());
  for (const NativeUse& use : libraries) {
    uses.push_back(fmt::format("`{}`{}", use.name, use.line ? " at `" + *use.line + '`' : ""));
  }
  out.evidence("Apart from torch and NumPy, the loop uses {}.", fmt::join(uses, ", "));
  out.remedy("Rerun without each of those calls in turn, to find the library that keeps it.");
}

}  // namespace

void write_shapes(FindingWriter& out, const evidence::VaryingShapes& shapes) {
  out.summary("Inputs keep coming in new sizes, and torch caches something for each size.");
  out.setting("Use fewer different resolutions or lengths.");
  out.evidence("The inputs have had at least {}, and oneDNN and cuDNN have a cache entry for each.",
               format_count(shapes.count, "different shape"));
  out.remedy(
      "Limit the caches with environment variables: `ONEDNN_PRIMITIVE_CACHE_CAPACITY=16` and "
      "`LRU_CACHE_CAPACITY=16` for the CPU, `TORCH_CUDNN_V8_API_LRU_CACHE_LIMIT=64` for a GPU. Or "
      "pad the inputs to a few sizes.");
}

void write(FindingWriter& out, const evidence::NativeGrowth& native) {
  out.evidence("The bytes that malloc has in use change by {}.",
               out.format_rate(native.heap_used_rate));
  if (native.profiler) {
    write_profiler(out, *native.profiler);
    return;
  }
  if (const auto& files = native.open_files) {
    out.evidence("The open {} went from {} to {}.", format_files(*files), files->count.from,
                 files->count.to);
    if (out.finding.seen) {
      write_handles(out, *files);
      return;
    }
  }
  if (native.libraries.size() == 1 && !native.shapes) {
    out.summary("A library keeps it, probably `{}`, and not the job's own code.",
                native.libraries.front().name);
  } else if (!native.shapes) {
    out.summary("A library keeps it, and not the job's own code.");
  }
  out.evidence("No Python object grows with it, so it is native memory.");
  out.saves_at_most();
  if (native.open_files) out.remedy("Close each of those files once it has been used.");
  if (native.shapes) {
    write_shapes(out, *native.shapes);
    if (!native.libraries.empty()) {
      out.remedy("If it still grows, look at the use of `{}`.", native.libraries.front().name);
    }
  } else if (!native.libraries.empty()) {
    write_libraries(out, native.libraries);
  } else if (!native.open_files) {
    out.remedy("Rerun without each compiled library or custom operator in turn.");
  }
}

void write(FindingWriter& out, const evidence::RetainedPinned& /*pinned*/) {
  out.blame_holder("keeps more and more pinned RAM, the kind that is set aside for the GPU");
  out.holder_evidence("held {} of pinned memory in {} {}", format_size(out.holder.pinned),
                      format_count(out.holder.tensors, "tensor"), out.when);
  out.evidence(
      "`pin_memory` and `.to(\"cpu\", non_blocking=True)` give pinned tensors. The kernel counts "
      "them as shared and cannot swap them, and torch rounds each up to a power of two.");
  out.remedy(
      "Keep less there: reduce each result to what you need, or write it out as you go. Copy what "
      "must stay with a plain `.cpu()`, or `.clone()` a pinned batch, so that torch can reuse the "
      "pinned block.");
}

void write(FindingWriter& out, const evidence::PinnedCache& cache) {
  out.summary("It is torch's cache of pinned RAM, the kind that is set aside for the GPU.");
  out.evidence(
      "The kernel counts pinned memory as shared. Of {} that is pinned, the part that no variable "
      "holds rose by {}. torch rounds each block up to a power of two, and keeps it when it is "
      "freed.",
      format_size(cache.pinned), format_size(cache.cache_rise));
  out.remedy(
      "Pin less: use `pin_memory=False` and a plain `.cpu()`, or copy through one pinned buffer.");
  out.setting("Turn off the data loader's pinned memory.");
}

}  // namespace lowtide
