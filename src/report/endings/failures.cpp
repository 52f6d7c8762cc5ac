#include <fmt/ranges.h>

#include <ranges>

#include "monitor/recording/codec.h"
#include "report/endings/endings.h"
#include "report/findings/phrases.h"

// The sentences on a job that failed with an error, or that waited for memory.
namespace lowtide {
namespace {

constexpr std::size_t max_gpu_holders_named = 4;

const char* ran_or_probably_ran(Confidence confidence) {
  return confidence == Confidence::likely ? "probably ran" : "ran";
}

std::string describe_bus_error(const Explanation& explanation) {
  return fmt::format("SIGBUS ended {}.",
                     format_victim(explanation.victim.value_or(Victim{}), explanation.wording));
}

void write_shm_use(EndingWriter& out, const std::optional<evidence::ShmUse>& shm) {
  if (!shm) return;
  out.evidence("`/dev/shm` has {}, and up to {} of it was seen in use at the end.",
               format_size(shm->size), format_size(shm->used));
}

}  // namespace

void write(EndingWriter& out, const evidence::GpuExhausted& exhausted) {
  const GpuOom oom = out.explanation.gpu_oom.value_or(GpuOom{});
  out.summary("The job ran out of GPU memory{}.",
              out.explanation.failure ? ' ' + out.moment() : "");
  if (oom.requested > 0) out.evidence("The request was for {}.", format_size(oom.requested));
  if (!out.write_exception() && exhausted.cause) {
    out.evidence("The job caught the error, and then failed.");
  }
  if (oom.requested > 0) out.text.quotes.clear();  // the report has all that the message says
  if (exhausted.cause) {
    out.remedy("The `{}` finding gives the cause and the remedy.", name_of(*exhausted.cause));
    return;
  }

  if (oom.capacity && oom.free) {
    out.evidence("The device has {}, of which {} was free.", format_size(*oom.capacity),
                 format_size(*oom.free));
  }
  if (oom.allowed) out.evidence("The process was allowed {}.", format_size(*oom.allowed));
  if (oom.allocated && oom.unused) {
    out.evidence("Tensors had {} allocated, of the {} that torch had reserved.",
                 format_size(*oom.allocated), format_size(*oom.allocated + *oom.unused));
  }
  if (exhausted.is_fragmented) {
    out.remedy("Enough was reserved but in pieces: see the `gpu-fragmentation` finding.");
  } else if (exhausted.held_by_others) {
    out.evidence("Other processes, or libraries other than torch, held {}.",
                 format_size(*exhausted.held_by_others));
    out.remedy("Close the other programs that use the GPU, which `nvidia-smi` lists.");
  } else {
    out.remedy(
        "Lower the batch size and raise the gradient accumulation to match, or turn on gradient "
        "checkpointing or mixed precision.");
  }

  std::vector<std::string> largest;
  for (const Holder& holder : exhausted.holders | std::views::take(max_gpu_holders_named)) {
    largest.push_back(fmt::format("{} by {}", format_size(holder.device),
                                  holder.path ? '`' + *holder.path + '`' : "what has no name"));
  }
  if (!largest.empty()) out.evidence("Held on the device: {}.", fmt::join(largest, ", "));
}

void write(EndingWriter& out, const evidence::FullShm& shm) {
  out.summary("The job {} out of shared memory, `/dev/shm`, where data loader workers put batches.",
              ran_or_probably_ran(out.explanation.confidence));
  if (!out.write_exception()) {
    out.evidence("{}", shm.raised_sigbus ? describe_bus_error(out.explanation)
                                         : "The job failed just then.");
  }
  write_shm_use(out, shm.dev_shm);
  out.remedy("Lower the number of data loader workers, their prefetching, or the batch size.");
  out.setting("Enlarge it with Docker's `--shm-size`, or a memory `emptyDir` on Kubernetes.");
}

void write(EndingWriter& out, const evidence::BusError& error) {
  out.summary(
      "The job crashed, because a file that it uses as memory could not be read or written.");
  out.evidence("{}", describe_bus_error(out.explanation));
  write_shm_use(out, error.dev_shm);
  out.remedy("Look for a full disk, or a dataset or checkpoint that was cut short while in use.");
}

void write(EndingWriter& out, const evidence::DescriptorsExhausted& exhausted) {
  out.summary("The job {}had too many files open.",
              out.explanation.confidence == Confidence::likely ? "probably " : "");
  if (!out.write_exception()) out.evidence("It failed just then.");
  if (const auto& use = out.explanation.descriptors) {
    out.evidence("Process {} may have {} descriptors open (RLIMIT_NOFILE), and had {}{}.", use->pid,
                 use->limit, use->open,
                 exhausted.is_near_limit ? "" : " left once the exception had unwound");
  }
  if (out.explanation.wording.os == Os::windows) {
    out.remedy("Close what is opened: Windows' C library allows a process 8,192 files.");
    return;
  }
  out.remedy(
      "Close what is opened, and `clone()` the tensors that are kept from a loader's batches: each "
      "counts as an open file.");
  out.setting("Raise the limit with `ulimit -n`.");
}

void write(EndingWriter& out, const evidence::UncaughtException& exception) {
  const Explanation& explanation = out.explanation;
  out.write_exception();
  if (!exception.is_refused_allocation) {
    out.summary("The job failed with the error `{}` {}.",
                explanation.failure.value_or(ExceptionInfo{}).type, out.moment());
    if (!explanation.survived_kill && !explanation.thrashing && !explanation.commit) {
      out.summary("Nothing shows that memory ran out.");
    }
    return;
  }
  out.summary("The job ran out of RAM {}.", out.moment());
  out.evidence("An allocation was refused.");
  out.write_last_reading();
  out.remedy("Check the size that was asked for, {}.",
             out.explanation.wording.os == Os::windows ? "and the size of the page file"
                                                       : "`ulimit -v` and `vm.overcommit_memory`");
}

std::string describe_thrashing(const Thrashing& thrashing) {
  return fmt::format(
      "Memory was thrashing from {} to {}: tasks waited for it up to {:.0f}% of the time, about {} "
      "in all.",
      format_duration(thrashing.from), format_duration(thrashing.to), thrashing.peak,
      format_duration(thrashing.stalled));
}

void write(EndingWriter& out, const Thrashing& thrashing) {
  out.summary("RAM was so short that the job spent about {} waiting for it.",
              format_duration(thrashing.stalled));
  out.evidence("{}", describe_thrashing(thrashing));
  out.evidence(
      "That is the kernel's pressure figure for the job's cgroup or, if that has none, for the "
      "machine.");
  if (thrashing.throttling_limit) {
    out.evidence("Above the cgroup's `memory.high` of {}, the kernel throttles and never kills.",
                 format_size(*thrashing.throttling_limit));
    out.setting("Raise the container's `memory.high` (systemd's `MemoryHigh=`).");
  }
  if (const auto swap = thrashing.swap.value_or(0); swap >= MiB) {
    out.evidence("Up to {} of the job was in swap.", format_size(swap));
  }
  out.write_last_reading();
  out.remedy("{}", need_less);
  out.setting("`lowtide run --rescue` saves the job when such waits last.");
}

}  // namespace lowtide
