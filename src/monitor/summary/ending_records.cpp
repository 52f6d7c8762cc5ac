#include "monitor/summary/ending_records.h"

#include <algorithm>

namespace lowtide {
namespace {

constexpr std::size_t max_records_per_kind = 64;

template <typename T>
void keep_latest(std::deque<T>& records, const T& record) {
  if (records.size() == max_records_per_kind) records.pop_front();
  records.push_back(record);
}

}  // namespace

bool is_cell_failure(const ProbeMessage& message) {
  return message.failure && message.failure->in_cell;
}

void EndingRecords::add(const Sample& sample) {
  stalls.add(sample);
  if (sample.rss > 0) keep_latest(last_samples, sample);
}

void EndingRecords::add(const OomKill& kill) {
  ++kill_count;
  keep_latest(kills, kill);
}

void EndingRecords::add(const ProbeMessage& message) {
  if (is_cell_failure(message)) {
    keep_latest(cell_failures, message);
    return;
  }
  // A process repeats its GPU OOM when it exits.
  const bool is_new_gpu_oom =
      message.gpu_oom && std::ranges::count(failures, message.pid, &ProbeMessage::pid) == 0;
  if (message.failure || is_new_gpu_oom) keep_latest(failures, message);
}

std::vector<Sample> EndingRecords::last_seconds() const {
  constexpr Seconds span = 10;
  constexpr std::ptrdiff_t min_samples = 4;
  auto first = last_samples.begin();
  while (last_samples.end() - first > min_samples &&
         first->time < last_samples.back().time - span) {
    ++first;
  }
  return {first, last_samples.end()};
}

const OomKill* EndingRecords::last_kill() const {
  constexpr Seconds burst = 2;
  if (kills.empty()) return nullptr;
  return &*std::ranges::find_if(
      kills, [&](const OomKill& kill) { return kill.time >= kills.back().time - burst; });
}

}  // namespace lowtide
