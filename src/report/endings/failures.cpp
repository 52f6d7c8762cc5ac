#include <fmt/ranges.h>

#include <ranges>

#include "report/endings/ending_writer.h"

namespace lowtide {
namespace {

constexpr std::size_t max_gpu_holders_named = 4;

const char* ran_or_probably_ran(Confidence confidence) {
  return confidence == Confidence::likely ? "probably ran" : "ran";
}

std::string describe_bus_error(const std::optional<Victim>& victim) {
  return fmt::format("SIGBUS ended {}.", format_victim(victim.value_or(Victim{})));
}

}  // namespace

void EndingWriter::write(const evidence::GpuExhausted& exhausted) {
  const GpuOom oom = explanation_.gpu_oom.value_or(GpuOom{});
  summary("The GPU ran out of memory{}.",
          oom.requested > 0 ? " for a request of " + format_size(oom.requested) : "");
  if (explanation_.failure) {
    write_exception(*explanation_.failure);
  } else {
    text.summary += ' ';  // where the sentence on the exception would begin
  }
  if (oom.requested > 0) text.quotes.clear();  // the evidence has all that the message says

  if (oom.capacity && oom.free) {
    evidence("The device has {}, of which {} was free.", format_size(*oom.capacity),
             format_size(*oom.free));
  }
  if (oom.allowed) evidence("The process was allowed {}.", format_size(*oom.allowed));
  if (oom.allocated && oom.unused) {
    evidence("Tensors had {} allocated, of the {} that torch had reserved.",
             format_size(*oom.allocated), format_size(*oom.allocated + *oom.unused));
  }
  if (exhausted.is_fragmented) {
    remedy("Enough was reserved but in pieces: see the `gpu-fragmentation` finding.");
  } else if (exhausted.held_by_others) {
    evidence("Other processes, or libraries other than torch, held {}.",
             format_size(*exhausted.held_by_others));
    remedy("See with `nvidia-smi` what else is using the device.");
  } else {
    remedy(
        "Use a smaller batch with gradient accumulation, activation checkpointing or mixed "
        "precision.");
  }

  std::vector<std::string> largest;
  for (const Holder& holder : exhausted.holders | std::views::take(max_gpu_holders_named)) {
    largest.push_back(fmt::format("{} by {}", format_size(holder.device),
                                  holder.path ? '`' + *holder.path + '`' : "what has no name"));
  }
  if (!largest.empty()) evidence("Held on the device: {}.", fmt::join(largest, ", "));
}

void EndingWriter::write_shm_use(const std::optional<evidence::ShmUse>& shm) {
  if (!shm) return;
  evidence("`/dev/shm` has {}, and up to {} of it was seen in use at the end.",
           format_size(shm->size), format_size(shm->used));
}

void EndingWriter::write(const evidence::FullShm& shm) {
  summary("`/dev/shm` {} out of space.", ran_or_probably_ran(explanation_.confidence));
  if (explanation_.failure) {
    write_exception(*explanation_.failure);
  } else if (shm.raised_sigbus) {
    summary("{}", describe_bus_error(explanation_.victim));
  } else {
    summary("The job failed just then.");
  }
  write_shm_use(shm.dev_shm);
  remedy(
      "Enlarge it (Docker's `--shm-size`, or a memory `emptyDir` on Kubernetes), or use fewer "
      "workers, less prefetching or smaller batches.");
}

void EndingWriter::write(const evidence::BusError& error) {
  text.summary = describe_bus_error(explanation_.victim);
  write_shm_use(error.dev_shm);
  remedy("Look for a mapped file that was cut short, or whose file system is full.");
}

void EndingWriter::write(const evidence::DescriptorsExhausted& exhausted) {
  summary("The job {} out of file descriptors.", ran_or_probably_ran(explanation_.confidence));
  if (explanation_.failure) {
    write_exception(*explanation_.failure);
  } else {
    summary("It failed just then.");
  }
  if (const auto& use = explanation_.descriptors) {
    evidence("Process {} may have {} open (RLIMIT_NOFILE), and had {}{}.", use->pid, use->limit,
             use->open, exhausted.is_near_limit ? "" : " left once the exception had unwound");
  }
  remedy(
      "Close what is opened, and `clone()` the tensors that are kept from a loader's batches: each "
      "holds a descriptor. `ulimit -n` raises the limit.");
}

void EndingWriter::write(const evidence::UncaughtException& exception) {
  if (explanation_.failure) write_exception(*explanation_.failure);
  if (!exception.is_refused_allocation) return;
  evidence("An allocation was refused. {}", last_reading());
  remedy("Check the size that was asked for, `ulimit -v` and `vm.overcommit_memory`.");
}

}  // namespace lowtide
