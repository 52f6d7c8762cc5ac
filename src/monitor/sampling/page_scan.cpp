#include "monitor/sampling/page_scan.h"

#include <algorithm>
#include <cstdlib>

#include "base/error.h"
#include "platform/clock.h"

namespace lowtide {
namespace {

constexpr std::size_t max_pending_samples = 64;
constexpr Seconds max_pending_time = 2;

}  // namespace

PageScan::PageScan(const ProcessTree& tree, SharedSegments held)
    : generation_(tree.generation()), mapped_shared_at_start_(mapped_shared(tree.processes())) {
  for (const auto& [pid, process] : tree.processes()) unread_.push_back(process.handle);
  if (!unread_.empty()) counter_.emplace(unread_.front(), std::move(held));
}

bool PageScan::advance() {
  if (!counter_ || unread_.empty()) return true;
  const auto stopwatch = Stopwatch::cpu();
  const Process process = std::move(unread_.back());
  unread_.pop_back();
  try {
    const auto pages = counter_->read(process);
    if (pages.rss.total() > 0) page_counts_.emplace(process.pid(), pages);
  } catch (const SystemError& error) {
    const bool has_exited = !process.memory();
    if (!has_exited) error_ = error.what();
  }
  cpu_time_ += stopwatch.elapsed();
  return unread_.empty();
}

Bytes PageScan::unheld_shared(const ProcessTree& tree) const {
  Bytes total = 0;
  for (const auto& [pid, pages] : page_counts_) total += pages.unheld_shared;
  // A page that was mapped or unmapped during the scan may have been counted more than once.
  const Bytes remapped = std::abs(mapped_shared(tree.processes()) - mapped_shared_at_start_);
  return std::max<Bytes>(total - remapped, 0);
}

void PendingSamples::add(Sample sample, Recorder::Reason reason) {
  samples_.emplace_back(std::move(sample), reason);
  const Seconds waited = run_log_.now() - samples_.front().first.time;
  if (samples_.size() >= max_pending_samples || waited >= max_pending_time) flush();
}

void PendingSamples::correct(const Usage& before, const Usage& after, std::optional<Bytes> copied) {
  for (auto& [sample, reason] : samples_) {
    Usage& usage = sample.usage;
    const Bytes uncorrected = usage.total();
    for (const auto part : {&Usage::trainer, &Usage::workers, &Usage::other, &Usage::shared}) {
      usage.*part = std::max<Bytes>(usage.*part + after.*part - before.*part, 0);
    }
    if (sample.pss) sample.pss = std::max<Bytes>(*sample.pss + usage.total() - uncorrected, 0);
    if (sample.copied) sample.copied = copied;
    sample.peak = std::max(sample.peak, usage.total());
    sample.estimated = false;
  }
}

void PendingSamples::flush() {
  for (auto& [sample, reason] : std::exchange(samples_, {})) {
    run_log_.recorder().offer(std::move(sample), reason);
    if (reason == Recorder::Reason::urgent) run_log_.sync_soon();
  }
}

}  // namespace lowtide
