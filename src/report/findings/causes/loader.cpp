#include "report/findings/causes/causes.h"
#include "report/findings/causes/remedies.h"
#include "report/findings/phrases.h"

// The sentences on loader workers, their batches and files.
namespace lowtide {

void write(FindingWriter& out, const evidence::WorkerCopyOnWrite& copying) {
  if (!out.finding.growth) out.summary("The data loader workers take {} of extra RAM.", out.size);
  out.summary("Each worker slowly makes its own copy of {} by reading it.",
              out.finding.seen ? name_plainly(out.holder) : "the dataset");
  out.evidence("{} copied {} of their parent's memory by reading Python objects.",
               format_count(copying.workers, "worker"), format_rounded_size(copying.copied));
  out.holder_evidence("has {} of them, so this levels off near {}",
                      format_size(out.holder.small_objects), format_rounded_size(copying.ceiling));
  out.evidence("Those pages became private to the workers, with no change in their RSS.");
  const auto target = out.holder.addition.value_or(Addition{}).target;
  out.remedy(
      "Hold {} in NumPy or Arrow arrays, not in lists or dicts: workers share those with no copy.",
      target ? '`' + *target + '`' : "that data");
  out.setting("{}", fewer_workers);
}

void write(FindingWriter& out, const evidence::WorkerGrowth& growth) {
  if (growth.repeats_each_epoch) {
    out.text.summary.clear();
    out.summary("The data loader workers take {} more RAM in each epoch, and are then replaced.",
                out.size);
    out.saves_at_most();
  }
  out.blame_holder("keeps more and more data in each worker");
  out.holder_evidence("held {} in one worker {}", format_size(out.holder.bytes), out.when);
  if (out.finding.growth) out.evidence("The workers' own RSS rises, so this is no copy-on-write.");
  if (out.finding.seen) {
    out.remedy("{}", remedy_for_objects(out.holder, out.finding.os));
  } else {
    out.remedy("Limit what the dataset keeps.");
  }
  out.setting("Turn off the dataset's cache in RAM, if it has one, or use fewer workers.");
  if (out.finding.growth && !growth.repeats_each_epoch) {
    out.setting(
        "Without persistent workers (`persistent_workers=False`), each pass starts afresh.");
  }
  if (!out.finding.seen) {
    out.remedy("With `num_workers=0`, lowtide can look for the variable that keeps it.");
  }
}

void write(FindingWriter& out, const evidence::WorkerPileup& pileup) {
  if (const auto& workers = pileup.workers) {
    out.summary("The workers multiply, from {} to {}.", workers->from, workers->to);
  } else {
    out.text.summary = "The data loader workers multiply.";
  }
  out.blame_holder("keeps the old ones alive");
  out.holder_evidence("kept {} alive {}", format_count(out.holder.workers, "worker"), out.when);
  out.remedy("Drop each loader's iterator when you are done with it, or make one and reuse it.");
  out.setting("Set the number of data loader workers to 0.");
}

void write(FindingWriter& out, const evidence::RetainedBatches& batches) {
  out.summary("{} keeps batches after they have been used.",
              out.finding.seen ? capitalized(name_plainly(out.holder)) : "The job");
  out.holder_evidence("held {} from workers, {} in all, {}",
                      format_count(out.holder.segments, "tensor"), format_size(out.holder.shared),
                      out.when);
  if (const auto& descriptors = batches.descriptors) {
    out.evidence("The main process's descriptors went from {} to {}, and may run out first.",
                 descriptors->from, descriptors->to);
  }
  out.remedy("{}", remedy_for_batches(out.holder));
}

void write(FindingWriter& out, const evidence::LoaderQueue& queue) {
  out.summary("Batches that {} have prepared ahead take up to {} of RAM. That does not grow.",
              format_count(queue.workers, "data loader worker"), out.size);
  out.saves_at_most();
  out.evidence("That is {} of shared memory for each worker, in a job of {}.",
               format_size(out.finding.bytes / queue.workers), format_size(queue.job_total));
  out.remedy(
      "Lower the number of workers (`num_workers`), or how many batches each prepares ahead "
      "(`prefetch_factor`), in every loader.");
  if (const auto& shm = queue.dev_shm) {
    out.evidence("/dev/shm had {} of its {} in use; when it is full, a worker dies of SIGBUS.",
                 format_size(shm->used), format_size(shm->size));
    out.setting("Enlarge the shared memory, `/dev/shm`, as with Docker's `--shm-size`.");
  }
}

void write(FindingWriter& out, const evidence::FileCache& cache) {
  out.summary(
      "The system cached {} of the job's files, which is no leak. It frees that RAM when it needs "
      "the room.",
      out.size);
  out.saves_unknown();
  if (cache.is_mapped) out.evidence("The files are mapped, so they count towards the job's RSS.");
  out.evidence(
      "Since start-up it has mapped {} and read or written {}, and the page cache has risen by {}.",
      format_size(cache.mapped), format_size(cache.transferred), format_size(cache.page_cache));
  out.remedy(
      "Nothing needs doing. Judge the job by its total, or by the `available` column of `free`.");
}

}  // namespace lowtide
