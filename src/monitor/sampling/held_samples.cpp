#include "monitor/sampling/held_samples.h"

#include <algorithm>

namespace lowtide {
namespace {

constexpr std::size_t most_held = 64;
constexpr Seconds longest_held = 2;

}  // namespace

void HeldSamples::hold(Sample sample, Recorder::Reason reason) {
  held_.emplace_back(std::move(sample), reason);
  const Seconds waited = journal_.now() - held_.front().first.time;
  if (held_.size() >= most_held || waited >= longest_held) release();
}

void HeldSamples::correct(const Usage& before, const Usage& after, std::optional<Bytes> copied) {
  for (auto& [sample, reason] : held_) {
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

void HeldSamples::release() {
  for (auto& [sample, reason] : std::exchange(held_, {})) {
    journal_.recorder().offer(std::move(sample), reason);
    if (reason == Recorder::Reason::urgent) journal_.sync_soon();
  }
}

}  // namespace lowtide
