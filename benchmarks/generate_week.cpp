// Writes to stdout the recording of a week-long job with ten processes. The real Recorder is
// offered what the watcher would offer: a sample per second, snapshots, probe messages, and new
// workers for every epoch.
//
//   generate_week [SECONDS_PER_EPOCH]

#include <iostream>
#include <random>
#include <vector>

#include "base/text.h"
#include "monitor/recording/recorder.h"

namespace lowtide {
namespace {

constexpr std::int64_t week = std::int64_t{7} * 24 * 3600;
constexpr int workers = 9;
constexpr Pid trainer = 1'000'000;
constexpr Bytes leak_per_week = 4 * GiB;

class Week {
 public:
  Week(std::int64_t epoch_length, Recorder& recorder)
      : epoch_length_(epoch_length), recorder_(recorder) {}

  void record_second(std::int64_t second) {
    second_ = second;
    recorder_.offer(sample("epoch"), Recorder::Reason::routine);
    recorder_.offer_detail(message(), now());
    if (second % 30 == 0) snapshot();
    if (second % epoch_length_ != 0) return;
    for (const char* phase : {"epoch", "validation", "save"}) {
      Sample boundary = sample(phase);
      boundary.ended = phase;
      recorder_.offer(boundary, second == week ? Recorder::Reason::last : Recorder::Reason::mark);
    }
    for (int index = 1; index <= workers; ++index) recorder_.offer_detail(process(index), now());
  }

 private:
  [[nodiscard]] Seconds now() const { return static_cast<Seconds>(second_) + 0.123; }
  [[nodiscard]] std::int64_t epoch() const { return ((second_ - 1) / epoch_length_) + 1; }
  [[nodiscard]] Counts counts() const {
    return {{"epoch", epoch()}, {"validation", epoch()}, {"save", epoch()}, {"load", 1}};
  }
  Bytes jittered(Bytes size) {
    return size + std::uniform_int_distribution<Bytes>(0, 40 * MiB)(random_);
  }

  Sample sample(const char* phase) {
    const Usage usage{jittered((6 * GiB) + (leak_per_week / week * second_)), jittered(2 * GiB),
                      jittered(0), jittered(GiB)};
    return {.time = now(),
            .place = {phase, epoch()},
            .steps = second_ * 10,
            .counts = counts(),
            .usage = usage,
            .peak = jittered(usage.total()),
            .rss = jittered(40 * GiB),
            .pss = jittered(usage.total()),
            .file = jittered(GiB),
            .swap = jittered(0),
            .heap_used = jittered(4 * GiB),
            .heap_free = jittered(GiB),
            .gpu = 60 * GiB,
            .gpu_peak = 61 * GiB,
            .gpu_allocated = jittered(50 * GiB),
            .worker_count = workers,
            .copied = jittered(100 * MiB),
            .descriptors = 64,
            .available = jittered(100 * GiB),
            .headroom = (28 * GiB) - usage.total(),
            .page_cache = jittered(10 * GiB),
            .dev_shm = jittered(GiB),
            .pressure_some = 1.25,
            .pressure_full = 0.25};
  }

  ProbeMessage message() {
    return {.time = now(),
            .pid = trainer,
            .event = "tick",
            .role = Role::trainer,
            .phase = "epoch",
            .steps = second_ * 10,
            .counts = counts(),
            .heap_used = jittered(4 * GiB)};
  }

  ProcessSample process(int index) {
    const MemorySplit split{jittered(4 * GiB), jittered(GiB), jittered(GiB)};
    const auto pid = index == 0 ? trainer : trainer + (epoch() * workers) + index;
    return {.time = now(),
            .pid = static_cast<Pid>(pid),
            .parent = trainer,
            .name = index == 0 ? "python" : "pt_data_worker",
            .role = index == 0 ? Role::trainer : Role::worker,
            .rss = split,
            .pss = split,
            .uss = split,
            .high_water = jittered(6 * GiB),
            .swap = jittered(0),
            .descriptors = 64};
  }

  void snapshot() {
    std::vector<Record> records;
    for (int index = 0; index <= workers; ++index) records.emplace_back(process(index));
    recorder_.offer_snapshot(records, now());
  }

  std::int64_t epoch_length_;
  Recorder& recorder_;
  std::int64_t second_ = 0;
  std::mt19937_64 random_{0};  // NOLINT(*-random-generator-seed): the same week every time
};

}  // namespace
}  // namespace lowtide

int main(int argc, char** argv) {  // NOLINT(*-exception-escape,*-const-correctness)
  using namespace lowtide;
  Recorder recorder([](const Record&, std::string_view line) { std::cout << line; });
  recorder.write(Header{.lowtide = LOWTIDE_VERSION, .probe = true, .command = {"generate_week"}});
  recorder.write(MemoryLimit{.bytes = 28 * GiB, .source = LimitSource::cgroup});
  Week job(argc > 1 ? parse_integer(argv[1]).value_or(60) : 60, recorder);
  for (std::int64_t second = 1; second <= week; ++second) job.record_second(second);
  recorder.write(Ending{.time = week + 1, .outcome = Outcome::exited, .exit_code = 0});
}
