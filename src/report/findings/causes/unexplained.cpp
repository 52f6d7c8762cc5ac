#include "base/shell.h"
#include "base/text.h"
#include "report/findings/causes/causes.h"
#include "report/findings/phrases.h"

// The sentences on growth that no cause accounts for.
namespace lowtide {
namespace {

const char* advice_for(MemoryRegion region, Os os) {
  switch (region) {
    case MemoryRegion::trainer:
      return "Try turning off callbacks, loggers and caches, one at a time.";
    case MemoryRegion::workers:
    case MemoryRegion::workers_and_shared:
      if (os == Os::windows) return "The dataset or `collate_fn` probably keeps something.";
      return "If the growth moves to the main process with `num_workers=0`, the dataset keeps "
             "something; if it stops, the workers were copying the dataset.";
    case MemoryRegion::shared:
      if (os == Os::windows) return "Look for batches that are kept, and vary `num_workers`.";
      return "Look for files in /dev/shm that the job leaves, and vary `num_workers`.";
    case MemoryRegion::other:
      return "Find the process under `processes` in `lowtide report --format json`, and vary what "
             "starts it.";
    case MemoryRegion::gpu:
      break;
  }
  return "The job's own data does not grow, so torch or a library is keeping it. Try inputs of one "
         "size.";
}

}  // namespace

void write(FindingWriter& out, const evidence::UnexplainedGrowth& unexplained) {
  out.summary("lowtide could not tell what keeps it.");
  out.saves_unknown();
  if (const auto rate = unexplained.heap_used_rate) {
    out.evidence("The bytes that malloc has in use there change by {}.", out.format_rate(*rate));
  }
  if (unexplained.lacks_census) {
    if (unexplained.has_probe) {
      out.evidence("No Python process took a census, so the holder is unknown.");
    } else {
      out.remedy("To learn what does, start the job with `lowtide run`, and without `--no-probe`.");
    }
  }
  if (out.finding.growth) out.remedy("{}", advice_for(out.finding.growth->region, out.finding.os));
  const auto& [vary, command, epochs, duration] = unexplained.experiment;
  out.remedy("Next, run `lowtide isolate {} {} -- {}`{}.",
             vary.empty() ? "--vary NAME MINIMAL ORIGINAL" : shell_join(vary, out.finding.os),
             epochs ? fmt::format("--epochs {}", *epochs) : fmt::format("--for {:.0f}s", duration),
             command.value_or("COMMAND..."),
             vary.empty() ? ", with `{NAME}` in place of each input" : "");
  if (command && command->find("***") != std::string::npos)
    out.remedy("Put back what `***` hides.");
}

}  // namespace lowtide
