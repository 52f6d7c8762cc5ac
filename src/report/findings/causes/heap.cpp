#include "report/findings/causes/causes.h"
#include "report/findings/phrases.h"

// The sentences on malloc's free heap.
namespace lowtide {

void write(FindingWriter& out, const evidence::GrowingFreeHeap& heap) {
  out.summary("The job has freed that memory, but it does not go back to the system.");
  out.evidence("malloc's free bytes change by {}, and those in use by {}.",
               out.format_rate(heap.free_rate), out.format_rate(heap.used_rate));
  if (out.finding.seen) {
    out.evidence("{} gathers small tensors, which can pin the heap.", describe_holder(out.holder));
  }
  if (heap.shapes) write_shapes(out, *heap.shapes);  // the caches' small entries pin the heap
  if (out.finding.ran_with_fix) {
    out.evidence("Trimming gives back only whole pages, and was not enough.");
    out.remedy(
        "Set the environment variable `MALLOC_MMAP_THRESHOLD_=65536`, and keep fewer small objects "
        "for long.");
  } else {
    out.remedy(
        "Set the environment variable `MALLOC_MMAP_THRESHOLD_=65536`, or call "
        "`ctypes.CDLL(None).malloc_trim(0)` now and then.");
  }
  out.offer_fix("gives it back");
  out.saves_at_most();
}

void write(FindingWriter& out, const evidence::ForkedFreeHeap& heap) {
  out.summary(
      "The data loader workers took {} more RAM after epoch {}, and then no more. That is no leak: "
      "they copy memory that the trainer has freed but not given back.",
      out.size, heap.after_epoch);
  out.evidence("malloc had {} free in the trainer when it forked them.",
               format_size(heap.heap_free));
  out.remedy("Call `ctypes.CDLL(None).malloc_trim(0)` before the workers start again.");
  out.offer_fix("does that for you");
}

}  // namespace lowtide
