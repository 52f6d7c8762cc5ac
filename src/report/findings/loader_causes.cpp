#include "report/findings/finding_writer.h"
#include "report/findings/phrases.h"

namespace lowtide {

void FindingWriter::write(const evidence::WorkerCopyOnWrite& copying) {
  summary("{} copied {} of their parent's memory by reading Python objects.",
          format_count(copying.workers, "worker"), format_rounded_size(copying.copied));
  name_holder(fmt::format("has {} of them, so this levels off near {}",
                          format_size(holder_.small_objects),
                          format_rounded_size(copying.ceiling)));
  evidence("Those pages became private to the workers, with no change in their RSS.");
  remedy(
      "Hold that data in NumPy or Arrow arrays, not in lists or dicts: reading a Python object "
      "writes to its reference count.");
}

void FindingWriter::write(const evidence::WorkerGrowth& growth) {
  if (growth.repeats_each_epoch) {
    text.summary.clear();
    summary("The loader workers grow by {} in each epoch, and are then replaced.", size_);
  }
  name_holder(fmt::format("held {} in one worker {}", format_size(holder_.bytes), when_));
  if (finding_.growth) evidence("The workers' own RSS rises, so this is no copy-on-write.");
  remedy("Bound what the dataset keeps, or use fewer workers, or `persistent_workers=False`.");
  if (!finding_.seen) remedy("With `num_workers=0`, lowtide can look further for the holder.");
}

void FindingWriter::write(const evidence::WorkerPileup& pileup) {
  if (const auto& workers = pileup.workers) {
    summary("The workers multiply, from {} to {}.", workers->from, workers->to);
  } else {
    text.summary = "The loader workers multiply.";
  }
  name_holder(fmt::format("kept {} alive {}", format_count(holder_.workers, "worker"), when_));
  remedy("Drop each loader's iterator when you are done with it, or make one and reuse it.");
}

void FindingWriter::write(const evidence::RetainedBatches& batches) {
  if (!finding_.growth) summary("Batches from the loader's workers stay in shared memory.");
  name_holder(fmt::format("held {} from workers, {} in all, {}",
                          format_count(holder_.segments, "tensor"), format_size(holder_.shared),
                          when_));
  if (const auto& descriptors = batches.descriptors) {
    evidence("The trainer's descriptors went from {} to {}, and may run out first.",
             descriptors->from, descriptors->to);
  }
  remedy(
      "Keep a `.clone()` of the part that you need, not the batch. `itertools.cycle(loader)` keeps "
      "every batch: loop over the loader again instead.");
}

void FindingWriter::write(const evidence::LoaderQueue& queue) {
  summary("Batches that {} have prefetched take up to {} of shared memory. It does not grow.",
          format_count(queue.workers, "worker"), size_);
  evidence("That is {} for each worker, in a job of {}.",
           format_size(finding_.bytes / queue.workers), format_size(queue.job_total));
  remedy(
      "Lower `prefetch_factor` or `num_workers`, in validation loaders too: the queue is their "
      "product times one batch.");
  if (const auto& shm = queue.dev_shm) {
    evidence("/dev/shm had {} of its {} in use; when it is full, a worker dies of SIGBUS.",
             format_size(shm->used), format_size(shm->size));
    remedy("Or enlarge /dev/shm, as with Docker's `--shm-size`.");
  }
}

void FindingWriter::write(const evidence::FileCache& cache) {
  summary(
      "{} by {} as the job used files. That is no leak: the kernel drops those pages when it needs "
      "the room.",
      cache.is_mapped ? "RSS rose" : "The file cache rose", size_);
  evidence(
      "Since start-up it has mapped {} and read or written {}, and the page cache has risen by {}.",
      format_size(cache.mapped), format_size(cache.transferred), format_size(cache.page_cache));
  remedy(
      "Nothing needs doing. Judge the job by its total, or by the `available` column of `free`.");
}

}  // namespace lowtide
