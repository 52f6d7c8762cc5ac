// Causes that real programs cannot show here, on recorded figures; and when to ask, and to warn.

#include <doctest/doctest.h>

#include <functional>

#include "monitor/policy/census_planner.h"
#include "monitor/policy/warner.h"
#include "monitor/recording/codec.h"

namespace lowtide {
namespace {

using Change = std::function<void(int epoch, Sample& sample, Holdings& holdings)>;

void add_epoch(RunSummary& summary, int epoch, const Change& change) {
  Sample sample{.time = epoch * 10.0,
                .place = {"epoch", epoch},
                .ended = "epoch",
                .steps = epoch * 10,
                .counts = {{{"epoch", epoch}}},
                .usage = {.trainer = GiB},
                .rss = GiB};
  Census census{.time = sample.time - 1, .pid = 1, .role = Role::trainer, .epoch = epoch};
  census.holdings = {.moment = "step", .steps = (epoch * 10) - 1};
  change(epoch, sample, census.holdings);
  sample.peak = census.level = sample.usage.total();
  sample.available = (10 * GiB) - sample.peak;
  summary.add(decode(encode(census)).value_or(Notice{}));
  summary.add(sample);
}

RunSummary recorded(const Change& change, const Header& header = {}) {
  RunSummary summary(1024);
  summary.add(header);
  for (int epoch = 1; epoch <= 12; ++epoch) add_epoch(summary, epoch, change);
  return summary;
}

Finding first_of(const RunSummary& summary) {
  const auto findings = diagnose(summary).findings;
  return findings.empty() ? Finding{} : findings.front();
}

void leak(int epoch, Sample& sample, Holdings& holdings) {
  sample.usage.trainer += 100 * MiB * epoch;
  holdings.holders = {{.path = "__main__.kept", .bytes = 100 * MiB * epoch}};
}

TEST_CASE("a validation's memory that is given back only at the next step is not training's") {
  RunSummary summary(1024);
  summary.add(Header{});
  Seconds time = 0;
  for (int epoch = 1; epoch <= 8; ++epoch) {
    const auto add = [&](const char* phase, std::optional<std::string> ended, int steps,
                         Bytes total, Bytes peak) {
      summary.add(Sample{.time = ++time,
                         .place = {phase, epoch},
                         .ended = std::move(ended),
                         .steps = steps,
                         .usage = {.trainer = total},
                         .peak = peak,
                         .rss = total});
    };
    const Bytes spike = (2 * GiB) + (epoch * MiB);
    const Bytes at_first = epoch == 1 ? GiB : spike - MiB;
    add("epoch", {}, (10 * epoch) - 10, at_first, at_first);
    add("epoch", {}, (10 * epoch) - 9, GiB, at_first);
    add("epoch", "epoch", 10 * epoch, GiB, GiB);
    add("validation", "validation", 10 * epoch, spike, spike);
  }
  CHECK(summary.peaks.training_peak == GiB);
  CHECK(summary.peaks.excursion("validation").value_or(Excursion{}).training_peak == GiB);
}

/// The seconds of censuses that an hour of steps is asked for, if each takes a quarter of one.
Seconds hour_of_censuses(const std::function<Bytes(int second)>& level, Bytes headroom = GiB,
                         bool restarts = false) {
  CensusPlanner planner;
  Seconds spent = 0;
  for (int second = 1; second <= 3600; ++second) {
    const ProbeMessage message{
        .pid = restarts ? second : 1, .moment = "step", .role = Role::trainer, .steps = second};
    const auto now = static_cast<Seconds>(second);
    if (planner.consider(message, {.now = now, .anonymous = level(second), .headroom = headroom})) {
      Census census{
          .time = now, .pid = message.pid, .holdings = {.moment = "step", .seconds = 0.25}};
      planner.receive(census);
      spent += 0.25;
    }
  }
  return spent;
}

}  // namespace

TEST_CASE("--fix is advised only where it is off, and what it has trimmed is not blamed") {
  const auto slack = [](int epoch, Sample& sample, Holdings& /*holdings*/) {
    sample.usage.trainer += 100 * MiB * epoch;
    sample.heap_used = GiB;
    sample.heap_free = 100 * MiB * epoch;
  };
  CHECK(first_of(recorded(slack)).remedy.starts_with("Run with `--fix`"));

  Header header;
  header.fix = true;
  RunSummary summary = recorded(slack, header);
  CHECK(first_of(summary).cause == "heap-fragmentation");
  CHECK(first_of(summary).remedy.find("--fix") == std::string::npos);

  summary.add(ProbeMessage{.fixes = {{.action = "trim-heap", .count = 12, .bytes = 1200 * MiB}}});
  CHECK(first_of(summary).cause == "unexplained-growth");
}

TEST_CASE("growth of what is allocated on the GPU has its holder") {
  const auto finding = first_of(recorded([](int epoch, Sample& sample, Holdings& holdings) {
    sample.gpu_allocated = epoch * GiB;
    sample.gpu = (epoch + 2) * GiB;
    holdings.holders = {{.path = "__main__.model", .device = 20 * GiB},
                        {.path = "__main__.outputs", .device = epoch * GiB}};
  }));
  CHECK(finding.cause == "gpu-growth");
  CHECK(finding.holder == "__main__.outputs");
  CHECK(finding.bytes_per_epoch == GiB);
  CHECK(finding.on_gpu);
}

TEST_CASE("graphs that are kept on the GPU have their holder, though their bytes are unseen") {
  const auto findings =
      diagnose(recorded([](int epoch, Sample& sample, Holdings& holdings) {
        sample.gpu_allocated = epoch * GiB;
        holdings.holders = {{.path = "__main__.losses", .graphs = holdings.steps}};
      })).findings;
  REQUIRE(findings.size() == 1);
  CHECK(findings[0].holder == "__main__.losses");
}

TEST_CASE("a reserve that grows alone is not blamed on tensors") {
  const auto finding = first_of(recorded([](int epoch, Sample& sample, Holdings&) {
    sample.gpu_allocated = GiB;
    sample.gpu = epoch * GiB;
  }));
  CHECK(finding.cause == "unexplained-growth");
}

TEST_CASE("an OOM is fragmentation only if much was reserved and unused") {
  const auto judged = [](Bytes requested, Bytes unused, const TextMap& settings = {}) {
    RunSummary summary = recorded([](int, Sample&, Holdings&) {}, {.settings = settings});
    summary.add(ProbeMessage{
        .gpu_oom =
            GpuOom{.requested = requested, .allocated = (79 * GiB) - unused, .unused = unused}});
    return first_of(summary);
  };
  CHECK(judged(GiB, 20 * GiB).remedy.starts_with("Set `PYTORCH_CUDA_ALLOC_CONF"));
  CHECK(judged(GiB, 20 * GiB, {{"PYTORCH_ALLOC_CONF", "expandable_segments: True"}})
            .remedy.starts_with("Expandable segments are on already"));
  CHECK(judged(20 * MiB, 1843 * MiB).cause.empty());
  CHECK(judged(30 * GiB, 20 * GiB).cause.empty());
}

TEST_CASE("a small queue is a problem only where /dev/shm is as small") {
  const auto queue = [](int, Sample& sample, Holdings&) {
    sample.worker_count = 4;
    sample.dev_shm = sample.usage.shared = 60 * MiB;
  };
  const auto finding = first_of(recorded(queue, {.dev_shm = 64 * MiB}));
  CHECK(finding.cause == "loader-queue");
  CHECK(finding.severity == Severity::problem);
  CHECK(first_of(recorded(queue, {.dev_shm = 8 * GiB})).cause.empty());
  CHECK(first_of(recorded(queue, {.dev_shm = 0})).cause.empty());  // mounted with no limit
}

TEST_CASE("copy-on-write that levels off under the limit gets no forecast") {
  const auto finding = first_of(recorded([](int epoch, Sample& sample, Holdings& holdings) {
    sample.worker_count = 4;
    sample.copied = sample.usage.workers = 50 * MiB * epoch;
    holdings.holders = {
        {.path = "__main__.vocabulary", .small_objects = 300 * MiB},
        {.path = "__main__.data.names", .of_dataset = true, .small_objects = 200 * MiB}};
  }));
  CHECK(finding.cause == "worker-copy-on-write");
  CHECK(finding.holder == "__main__.data.names");
  CHECK_FALSE(finding.time_to_limit);
}

TEST_CASE("idle weights are a note until memory runs out") {
  RunSummary summary = recorded([](int, Sample&, Holdings& holdings) {
    holdings.steps_heard = 5;
    holdings.holders = {{.path = "__main__.encoders", .unused = 500 * MiB}};
  });
  CHECK(first_of(summary).cause == "idle-weights");
  CHECK(first_of(summary).severity == Severity::note);
  summary.add(Ending{.outcome = Outcome::over_limit});
  CHECK(first_of(summary).severity == Severity::problem);
}

TEST_CASE("a threat is told once, and a far one not at all") {
  const auto warnings = [](const Change& change) {
    RunSummary summary(1024);
    Warner warner;
    std::size_t count = 0;
    for (int epoch = 1; epoch <= 30; ++epoch) {
      add_epoch(summary, epoch, change);
      count += warner.look(summary, diagnose(summary)).size();
    }
    return count;
  };
  CHECK(warnings(leak) == 1);
  CHECK(warnings([](int epoch, Sample& sample, Holdings&) {
          sample.usage.trainer += 4 * MiB * epoch;
        }) == 0);
}

TEST_CASE("a census goes deep when what is held for a while keeps getting lost") {
  CensusPlanner planner;
  bool went_deep = false;
  for (int step = 1; step <= 8; ++step) {
    const ProbeMessage message{.pid = 1, .moment = "step", .role = Role::trainer, .steps = step};
    const auto order = planner.consider(message, {.anonymous = GiB + (20 * MiB * step)});
    if (!order) continue;
    went_deep = went_deep || order->deep;
    Census census{.pid = 1, .holdings = {.moment = "step"}};
    census.holdings.holders = {{.path = "__main__.report", .bytes = 20 * MiB * (step % 2)}};
    planner.receive(census);
  }
  CHECK(went_deep);
}

TEST_CASE("censuses are few, and keep to their share of the time") {
  CHECK(hour_of_censuses([](int second) { return GiB + (second % 7 * MiB); }) == 0.25);
  CHECK(hour_of_censuses([](int second) { return GiB + (10 * MiB * second); }) < 10);
  CHECK(hour_of_censuses([](int) { return GiB; }, GiB, true) < 0.015 * 3600);
  CHECK(hour_of_censuses([](int second) { return second * MiB; }, 32 * MiB) == 0);
}

}  // namespace lowtide
