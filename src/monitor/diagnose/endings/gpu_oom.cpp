#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <ranges>

#include "monitor/diagnose/endings/endings.h"
#include "monitor/summary/outcome.h"

namespace lowtide::endings {
namespace {

constexpr std::size_t most_gpu_holders = 4;

void weigh_figures(const GpuOom& oom, Explanation& found) {
  if (oom.capacity && oom.free) {
    found.evidence.push_back(fmt::format("The device has {}, of which {} was free.",
                                         format_size(*oom.capacity), format_size(*oom.free)));
  }
  if (oom.allowed) {
    found.evidence.push_back(fmt::format("The process was allowed {}.", format_size(*oom.allowed)));
  }
  if (!oom.allocated || !oom.unused) return;
  const Bytes reserved = *oom.allocated + *oom.unused;
  found.evidence.push_back(
      fmt::format("Tensors had {} allocated, of the {} that torch had reserved.",
                  format_size(*oom.allocated), format_size(reserved)));
  if (*oom.unused >= oom.requested && *oom.unused >= reserved / 10) {
    found.remedy = "Enough was reserved but in pieces: see the `gpu-fragmentation` finding.";
  } else if (oom.capacity && oom.free) {
    const Bytes foreign = *oom.capacity - *oom.free - reserved;
    if (foreign < *oom.capacity / 4) return;
    found.evidence.push_back(fmt::format("Other processes, or libraries other than torch, held {}.",
                                         format_size(foreign)));
    found.remedy = "See with `nvidia-smi` what else is using the device.";
  }
}

/// By the census that was taken as the process ended or, failing that, by the one before.
std::vector<Holder> holders_for(const RunSummary& summary, const ProbeMessage& message) {
  std::vector<Holder> holders;
  if (message.failure) holders = message.failure->holders;
  const auto& histories = summary.censuses.of_trainers();
  const auto history = histories.find(message.pid);
  if (holders.empty() && history != histories.end() && !history->second.steady.empty()) {
    holders = history->second.steady.back().holdings.holders;
  }
  std::erase_if(holders, [](const Holder& holder) { return holder.device == 0; });
  std::ranges::sort(holders, std::greater{}, &Holder::device);
  return holders;
}

}  // namespace

std::optional<Explanation> gpu_oom(const Scene& scene) {
  const auto first = std::ranges::find_if(
      scene.failures, [](const ProbeMessage* message) { return is_gpu_oom(*message); });
  if (first == scene.failures.end()) return std::nullopt;
  const ProbeMessage& message = **first;
  Explanation found = of_failure(scene, message);
  found.cause = "gpu-oom";
  found.gpu_oom = message.gpu_oom;
  found.remedy =
      "Use a smaller batch with gradient accumulation, activation checkpointing or mixed "
      "precision.";
  const GpuOom oom = message.gpu_oom.value_or(GpuOom{});
  const auto request = oom.requested > 0 ? " for a request of " + format_size(oom.requested) : "";
  found.summary = fmt::format("The GPU ran out of memory{}. {}", request, found.summary);
  if (oom.requested > 0) found.quotes.clear();  // the figures say it all
  weigh_figures(oom, found);

  const auto holders = holders_for(scene.summary, message);
  std::vector<std::string> largest;
  for (const Holder& holder : holders | std::views::take(most_gpu_holders)) {
    largest.push_back(fmt::format("{} by {}", format_size(holder.device),
                                  holder.path ? '`' + *holder.path + '`' : "what has no name"));
  }
  if (!largest.empty()) {
    found.evidence.push_back(fmt::format("Held on the device: {}.", fmt::join(largest, ", ")));
  }
  if (found.failure) found.failure->holders = holders;
  return found;
}

}  // namespace lowtide::endings
