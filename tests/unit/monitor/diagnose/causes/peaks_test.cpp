#include <doctest/doctest.h>

#include "unit/monitor/diagnose/fixtures.h"

namespace lowtide::fake_runs {
namespace {

RunHistory growing_natively(const std::function<NativeState(int epoch)>& state) {
  return with_censuses([&](int epoch, Sample& sample, Holdings& holdings) {
    sample.usage.trainer += 100 * MiB * epoch;
    sample.heap_used = sample.usage.trainer;
    holdings.native = state(epoch);
  });
}

evidence::NativeGrowth native_evidence_in(const RunHistory& history) {
  return std::get<evidence::NativeGrowth>(first_finding(history).evidence);
}

TEST_CASE("shapes are blamed only while new ones appear") {
  CHECK(native_evidence_in(growing_natively([](int epoch) {
          return NativeState{.input_shapes = std::int64_t{10} * epoch};
        })).shapes);
  CHECK_FALSE(native_evidence_in(growing_natively([](int /*epoch*/) {
                return NativeState{.input_shapes = 40};
              })).shapes);
}

TEST_CASE("a profiler that takes breaks is not blamed") {
  const auto recording_every = [](int period) {
    return growing_natively([=](int epoch) {
      return epoch % period == 0 ? NativeState{.profilers = {{"profiler", "train.py:9"}}}
                                 : NativeState{};
    });
  };
  CHECK(first_finding(recording_every(1)).location == "train.py:9");
  CHECK_FALSE(native_evidence_in(recording_every(2)).profiler);
}

TEST_CASE("pinned memory with no holder is torch's cache") {
  const auto finding = first_finding(with_censuses([](int epoch, Sample& sample, Holdings& held) {
    sample.usage.shared = 100 * MiB * epoch;
    held.native = NativeState{.pinned = sample.usage.shared};
  }));
  CHECK(std::holds_alternative<evidence::PinnedCache>(finding.evidence));
}

TEST_CASE("a queue that grows is a backlog, and only that, unless it has a bound") {
  const auto with_capacity = [](std::optional<std::int64_t> capacity) {
    return diagnose(with_censuses([=](int epoch, Sample& sample, Holdings& holdings) {
      leak(epoch, sample, holdings);
      holdings.holders.front().queue = {
          .kind = "queue", .waiting = epoch, .capacity = capacity, .line = "train.py:7"};
    }));
  };
  const auto findings = with_capacity(std::nullopt).findings;
  REQUIRE(findings.size() == 1);
  CHECK(findings.front().cause == Cause::backlog);
  CHECK(findings.front().location == "train.py:7");
  CHECK(findings.front().bytes_per_epoch == 100 * MiB);
  CHECK_FALSE(with_capacity(16).has_problem());
}

TEST_CASE("a step spike's size leaves out workers' memory that is first seen in it, and stays") {
  RunHistory history(1024);
  for (int epoch = 1; epoch <= 12; ++epoch) {
    Sample sample = end_of_epoch(epoch, {.trainer = GiB, .workers = epoch < 9 ? 0 : 40 * MiB});
    if (epoch == 9) {
      sample.peak += 400 * MiB;
      const LargeInput input{
          .batch = 89, .shape = {8000}, .usual_elements = 100, .began_ago = 1, .ended_ago = 0};
      history.add(ProbeMessage{.time = 89, .pid = 1, .large_input = input});
    }
    history.add(sample);
  }
  const Finding finding = first_finding(history);
  CHECK(finding.cause == Cause::step_spike);
  CHECK(finding.bytes == 400 * MiB);
}

TEST_CASE("a step spike has the size of the refused allocation, in torch's words or NumPy's") {
  for (const ExceptionInfo& failure :
       {ExceptionInfo{"RuntimeError",
                      "can't allocate memory: you tried to allocate 8589934592 bytes."},
        ExceptionInfo{"MemoryError", "Unable to allocate 8.00 GiB for an array"}}) {
    RunHistory history = with_censuses(no_change);
    const LargeInput input{.batch = 115, .shape = {8000}, .usual_elements = 100, .began_ago = 1};
    history.add(ProbeMessage{.time = 120, .pid = 1, .failure = failure, .large_input = input});
    history.add(Ending{.time = 121, .outcome = Outcome::exited, .exit_code = 1});
    CHECK(std::get<evidence::StepSpike>(first_finding(history).evidence).refused == 8 * GiB);
  }
}

}  // namespace
}  // namespace lowtide::fake_runs
