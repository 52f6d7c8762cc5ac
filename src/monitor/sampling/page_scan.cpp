#include "monitor/sampling/page_scan.h"

#include <algorithm>
#include <cstdlib>

#include "base/error.h"
#include "monitor/sampling/background.h"
#include "platform/clock.h"

namespace lowtide {
namespace {

constexpr Bytes min_rss_for_background = GiB;
constexpr Seconds max_wait_for_pages = 0.01;

}  // namespace

PageScan::PageScan(const ProcessTree& tree, SharedSegments held)
    : generation_(tree.generation()), mapped_shared_at_start_(mapped_shared(tree.processes())) {
  for (const auto& [pid, process] : tree.processes()) {
    unread_.emplace_back(process.handle, process.memory.rss.total());
  }
  if (unread_.empty()) return;
  counter_ = std::make_shared<PageCounter>(unread_.front().first, std::move(held));
}

PageScan::Reading PageScan::read(const PageCounter& counter, const Process& process) {
  const auto stopwatch = Stopwatch::cpu();
  Reading reading{.pid = process.pid()};
  try {
    reading.pages = counter.read(process);
  } catch (const SystemError& error) {
    const bool has_exited = !process.memory();
    if (!has_exited) reading.error = error.what();
  }
  reading.cpu_time = stopwatch.elapsed();
  return reading;
}

void PageScan::add(const Reading& reading) {
  if (reading.pages.rss.total() > 0) page_counts_.emplace(reading.pid, reading.pages);
  if (reading.error) error_ = reading.error;
  cpu_time_ += reading.cpu_time;
}

bool PageScan::advance() {
  if (!pending_.valid() && !unread_.empty()) {
    const auto [process, rss] = unread_.back();
    unread_.pop_back();
    if (rss < min_rss_for_background) {
      add(read(*counter_, process));
    } else {
      pending_ = read_in_background(
          [counter = counter_, large = process] { return read(*counter, large); });
    }
  }
  if (pending_.valid() && is_ready_within(pending_, max_wait_for_pages)) add(pending_.get());
  return unread_.empty() && !pending_.valid();
}

Bytes PageScan::unheld_shared(const ProcessTree& tree) const {
  Bytes total = 0;
  for (const auto& [pid, pages] : page_counts_) {
    // Where PSS is only RSS again, the processes may all be mapping the same pages.
    total = tree.is_lumped() ? std::max(total, pages.unheld_shared) : total + pages.unheld_shared;
  }
  // A page that was mapped or unmapped during the scan may have been counted more than once.
  const Bytes remapped = std::abs(mapped_shared(tree.processes()) - mapped_shared_at_start_);
  return std::max<Bytes>(total - remapped, 0);
}

}  // namespace lowtide
