#include "monitor/summary/clues.h"

#include <algorithm>

namespace lowtide {
namespace {

constexpr std::size_t most_clues = 64;  // of each kind

template <typename Clue>
void keep_latest(std::deque<Clue>& clues, const Clue& clue) {
  if (clues.size() == most_clues) clues.pop_front();
  clues.push_back(clue);
}

}  // namespace

void Clues::add(const Sample& sample) {
  stalls.add(sample);
  if (sample.rss > 0) keep_latest(last_samples, sample);
}

std::vector<Sample> Clues::last_seconds() const {
  constexpr Seconds span = 10;
  constexpr std::ptrdiff_t fewest = 4;
  auto first = last_samples.begin();
  while (last_samples.end() - first > fewest && first->time < last_samples.back().time - span) {
    ++first;
  }
  return {first, last_samples.end()};
}

void Clues::add(const OomKill& kill) {
  ++kill_count;
  keep_latest(kills, kill);
}

void Clues::add(const ProbeMessage& message) {
  // The figures of a GPU OOM come again when the process exits.
  const auto has_told = [&] {
    return std::ranges::count(failures, message.pid, &ProbeMessage::pid);
  };
  if (message.failure || (message.gpu_oom && has_told() == 0)) keep_latest(failures, message);
}

}  // namespace lowtide
