#include "monitor/sampling/survey.h"

#include <algorithm>
#include <cstdlib>

#include "base/error.h"
#include "platform/clock.h"

namespace lowtide {

Survey::Survey(fs::path root, const Tree& tree, host::Segments held)
    : root_(std::move(root)),
      generation_(tree.generation()),
      mapped_at_start_(mapped_shared(tree.members())),
      held_(std::move(held)) {
  for (const auto& [pid, member] : tree.members()) waiting_.push_back(pid);
  if (!waiting_.empty()) shared_devices_ = host::shared_memory_devices(root_, waiting_.front());
}

bool Survey::advance() {
  if (waiting_.empty()) return true;
  const auto stopwatch = Stopwatch::cpu();
  const Pid pid = waiting_.back();
  waiting_.pop_back();
  try {
    const auto footprint = host::read_footprint(root_, pid, shared_devices_, held_);
    if (footprint.rss.total() > 0) footprints_.emplace(pid, footprint);
  } catch (const SystemError& error) {
    const bool has_ended = !host::read_status(root_, pid);
    if (!has_ended) failure_ = error.what();
  }
  cost_ += stopwatch.elapsed();
  return waiting_.empty();
}

bool Survey::is_consistent(const Tree& tree) const {
  return generation_ == tree.generation();
}

Bytes Survey::unheld_shared(const Tree& tree) const {
  Bytes total = 0;
  for (const auto& [pid, footprint] : footprints_) total += footprint.unheld_shared;
  // A page that was mapped or unmapped while we read may have been counted more than once.
  return std::max<Bytes>(total - std::abs(mapped_shared(tree.members()) - mapped_at_start_), 0);
}

}  // namespace lowtide
