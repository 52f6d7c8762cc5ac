#include "report/findings/causes/causes.h"
#include "report/findings/phrases.h"

// The sentences on malloc's free heap.
namespace lowtide {

void write(FindingWriter& out, const evidence::GrowingFreeHeap& heap) {
  out.summary("The job has freed that memory, but malloc keeps it.");
  out.evidence("malloc's free bytes change by {}, and those in use by {}.",
               out.format_rate(heap.free_rate), out.format_rate(heap.used_rate));
  if (out.finding.seen) {
    out.evidence("{} gathers small tensors, which can pin the heap.", describe_holder(out.holder));
  }
  if (heap.shapes) write_shapes(out, *heap.shapes);  // the caches' small entries pin the heap
  if (out.finding.ran_with_fix) {
    out.remedy(
        "Set `MALLOC_MMAP_THRESHOLD_=65536`, and keep fewer small objects for long. "
        "Trimming gives back only whole pages, and was not enough.");
  } else {
    out.remedy(
        "Run with `--fix`, which trims the heap. Or set `MALLOC_MMAP_THRESHOLD_=65536`, or call "
        "`ctypes.CDLL(None).malloc_trim(0)` now and then.");
  }
}

void write(FindingWriter& out, const evidence::ForkedFreeHeap& heap) {
  out.summary(
      "The loader workers took one step of {} after epoch {}. That is no leak: workers that are "
      "forked from a trainer with much freed heap come to copy it.",
      out.size, heap.after_epoch);
  out.evidence("malloc had {} free in the trainer.", format_size(heap.heap_free));
  out.remedy("Call `ctypes.CDLL(None).malloc_trim(0)` before the workers start again.");
  if (!out.finding.ran_with_fix) out.remedy("`--fix` does that before each fork.");
}

}  // namespace lowtide
