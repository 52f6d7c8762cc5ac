#include "base/text.h"
#include "report/findings/finding_writer.h"
#include "report/findings/phrases.h"

namespace lowtide {
namespace {

const char* advice_for(MemoryRegion region) {
  switch (region) {
    case MemoryRegion::trainer:
      return "Callbacks, loggers and caches are the likely inputs.";
    case MemoryRegion::workers:
    case MemoryRegion::workers_and_shared:
      return "If the growth moves to the trainer with `num_workers=0`, the dataset keeps "
             "something; if it stops, the workers were copying their parent's pages.";
    case MemoryRegion::shared:
      return "Look for files in /dev/shm that the job leaves, and vary `num_workers`.";
    case MemoryRegion::other:
      return "Find the process under `processes` in `lowtide report --format json`, and vary "
             "what starts it.";
    case MemoryRegion::gpu:
      break;
  }
  return "Live tensors do not grow, so it is torch's reserve or a library's own. Try inputs of one "
         "size.";
}

}  // namespace

void FindingWriter::write(const evidence::RetainedGraph& /*graph*/) {
  if (!finding_.growth) summary("Memory climbs by {} as autograd graphs pile up.", size_);
  if (holder_.graph_steps > holder_.graphs) {  // a running sum of losses
    name_holder(fmt::format("held a graph that reached across {} {}",
                            format_count(holder_.graph_steps, "step"), when_));
    remedy("Add `loss.item()` or `loss.detach()` to it, not the tensor itself.");
  } else {
    name_holder(
        fmt::format("held {} with their graphs {}", format_count(holder_.graphs, "tensor"), when_));
    remedy("Keep `loss.item()` or `output.detach()`, not the tensor itself.");
  }
}

void FindingWriter::write(const evidence::RetainedObjects& /*objects*/) {
  const auto tensors = holder_.tensors > 0 ? " in " + format_count(holder_.tensors, "tensor") : "";
  name_holder(fmt::format("held {}{} {}", format_size(holder_.bytes), tensors, when_));
  remedy(
      "Keep less there: clear it, bound it, or store numbers rather than whole tensors, arrays or "
      "figures.");
}

void FindingWriter::write(const evidence::RetainedOpaqueObjects& /*objects*/) {
  name_holder(fmt::format("held {} of an extension's types {}",
                          format_count(holder_.opaque, "object"), when_));
  remedy("Clear it or bound it: each of those objects may own native memory.");
}

void FindingWriter::write(const evidence::UncollectedCycles& /*cycles*/) {
  if (!finding_.growth) summary("Memory climbs until Python's collector runs.");
  summary("{} was garbage {}, kept by reference cycles{}.", format_size(total_bytes(holder_)),
          when_, holder_.kind ? " among " + *holder_.kind : "");
  evidence("No variable reaches it. It has {}.", format_count(holder_.tensors, "tensor"));
  remedy(
      "Break the cycle, with a `weakref` or by clearing the reference back, or call `gc.collect()` "
      "once an epoch.");
  if (finding_.ran_with_fix) {
    remedy(
        "`--fix` collects only as often as it can afford, and never in a forked process or while "
        "the job has the collector off.");
  } else {
    remedy("`--fix` collects it with no change to the job.");
  }
}

void FindingWriter::write(const evidence::GrowingFreeHeap& heap) {
  summary("The job has freed that memory, but malloc keeps it.");
  evidence("malloc's free bytes change by {}, and those in use by {}.", format_rate(heap.free_rate),
           format_rate(heap.used_rate));
  if (finding_.seen) {
    evidence("{} gathers small tensors, which can pin the heap.", holder_as_subject());
  }
  if (finding_.ran_with_fix) {
    remedy(
        "Set `MALLOC_MMAP_THRESHOLD_=65536`, and keep fewer small objects from step to step. "
        "Trimming gives back only whole pages, and was not enough.");
  } else {
    remedy(
        "Run with `--fix`, which trims the heap. Or set `MALLOC_MMAP_THRESHOLD_=65536`, or call "
        "`ctypes.CDLL(None).malloc_trim(0)` once an epoch.");
  }
}

void FindingWriter::write(const evidence::ForkedFreeHeap& heap) {
  summary(
      "The loader workers took one step of {} after epoch {}. That is no leak: workers that are "
      "forked from a trainer with much freed heap come to copy it.",
      size_, heap.after_epoch);
  evidence("malloc had {} free in the trainer.", format_size(heap.heap_free));
  remedy("Call `ctypes.CDLL(None).malloc_trim(0)` before the workers start again.");
  if (!finding_.ran_with_fix) remedy("`--fix` does that before each fork.");
}

void FindingWriter::write(const evidence::NativeGrowth& native) {
  summary("A native library holds it: no Python object grows with it.");
  evidence("The bytes that malloc has in use rise by {}.", format_rate(native.heap_used_rate));
  remedy(
      "If the inputs' shapes vary, pad them to a few sizes: oneDNN and cuDNN cache something for "
      "each. `ONEDNN_PRIMITIVE_CACHE_CAPACITY` and `TORCH_CUDNN_V8_API_LRU_CACHE_LIMIT` bound "
      "those caches. Otherwise rerun without each native library in turn.");
}

void FindingWriter::write(const evidence::GpuGrowth& growth) {
  name_holder(fmt::format("held {} on the device{} {}", format_size(holder_.device),
                          holder_.graphs > 0 ? ", and autograd graphs," : "", when_));
  if (growth.is_allocated) {
    evidence("These are the bytes that live tensors have allocated.");
  } else {
    evidence("This is the driver's count, which includes what torch has merely reserved.");
  }
  remedy("Keep `.item()` or `.detach().cpu()` of what each step leaves, not the device tensor.");
}

void FindingWriter::write(const evidence::GpuFragmentation& oom) {
  summary("The GPU ran out of memory for {}, although torch had {} reserved and unused, in pieces.",
          format_size(oom.requested), format_size(oom.unused));
  evidence("Live tensors took {} of the {} that it had reserved.", format_size(oom.allocated),
           format_size(oom.allocated + oom.unused));
  if (oom.has_expandable_segments) {
    remedy(
        "Expandable segments are on already. Pad the inputs to a few sizes, or run the largest "
        "batch first.");
  } else {
    remedy("Set `PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True`.");
  }
}

void FindingWriter::write(const evidence::UnexplainedGrowth& unexplained) {
  if (const auto rate = unexplained.heap_used_rate) {
    evidence("The bytes that malloc has in use there change by {}.", format_rate(*rate));
  }
  if (unexplained.lacks_census) {
    remedy(
        "To learn the holder, {}the job must call `backward` or mark `lowtide.phase(\"epoch\")`.",
        unexplained.has_probe ? "" : "use `lowtide run` with its probe; ");
  }
  if (finding_.growth) remedy("{}", advice_for(finding_.growth->region));
  const auto& [vary, command, epochs, duration] = unexplained.experiment;
  remedy("Next, run `lowtide isolate {} {} -- {}`{}.",
         vary.empty() ? "--vary NAME MINIMAL ORIGINAL" : shell_join(vary),
         epochs ? fmt::format("--epochs {}", *epochs) : fmt::format("--for {:.0f}s", duration),
         command.value_or("COMMAND..."),
         vary.empty() ? ", with `{NAME}` in place of each input" : "");
}

}  // namespace lowtide
