#include <doctest/doctest.h>

#include "monitor/recording/codec.h"
#include "monitor/sampling/progress.h"

namespace lowtide {

TEST_CASE("whatever the probes claim, their sums can be recorded") {
  JobProgress progress;
  for (Pid pid = 1; pid <= 600; ++pid) {
    const Counts counts{{"epoch", max_bytes}, {std::to_string(pid), 1}};
    progress.update({.pid = pid,
                     .role = Role::trainer,
                     .rank = pid <= 300 ? 0 : pid,
                     .steps = max_bytes,
                     .counts = counts,
                     .heap_used = max_bytes});
  }
  CHECK(decode(encode(Sample{.place = progress.place(),
                             .steps = progress.steps(),
                             .counts = progress.counts(),
                             .heap_used = progress.sum(&ProbeMessage::heap_used)})));
}

TEST_CASE("ranks count an epoch once, and scripts in sequence add up") {
  JobProgress progress;
  CHECK_FALSE(progress.is_known());
  progress.update({.pid = 1, .role = Role::trainer, .counts = {{"epoch", 2}}});
  progress.remove(1);
  const ProbeMessage first{.pid = 2,
                           .role = Role::trainer,
                           .rank = 0,
                           .phase = "save",
                           .counts = {{"epoch", 3}, {"save", 1}}};
  progress.update(first);
  progress.update(
      {.time = 9, .pid = 3, .role = Role::trainer, .rank = 1, .counts = {{"epoch", 3}}});
  CHECK(progress.counts() == Counts{{"epoch", 5}, {"load", 0}, {"save", 1}, {"validation", 0}});
  CHECK(progress.place() == Place{"save", 5});
  CHECK(progress.epochs_of_same_rank(first) == 2);
}

}  // namespace lowtide
