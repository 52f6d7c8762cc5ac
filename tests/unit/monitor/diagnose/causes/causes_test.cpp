#include <doctest/doctest.h>

#include "unit/monitor/diagnose/fixtures.h"

namespace lowtide::fake_runs {
namespace {

TEST_CASE("free heap that --fix has trimmed is not fragmentation") {
  RunHistory history = with_censuses(grow_free_heap, {.fix = true});
  CHECK(first_finding(history).cause == Cause::heap_fragmentation);
  history.add(ProbeMessage{.fixes = {{.action = "trim-heap", .count = 12, .bytes = 1200 * MiB}}});
  CHECK(first_finding(history).cause == Cause::unexplained_growth);
}

TEST_CASE("growth of allocated GPU memory names its holder") {
  const auto finding =
      first_finding(with_censuses([](int epoch, Sample& sample, Holdings& holdings) {
        sample.gpu_allocated = epoch * GiB;
        sample.gpu = (epoch + 2) * GiB;
        holdings.holders = {{.path = "__main__.model", .device = 20 * GiB},
                            {.path = "__main__.outputs", .device = epoch * GiB}};
      }));
  CHECK(finding.cause == Cause::gpu_growth);
  CHECK(finding.holder == "__main__.outputs");
  CHECK(finding.bytes_per_epoch == GiB);
  CHECK(finding.on_gpu);
}

TEST_CASE("a holder of graphs on the GPU is named, though a census cannot size them") {
  const auto history = with_censuses([](int epoch, Sample& sample, Holdings& holdings) {
    sample.gpu_allocated = epoch * GiB;
    holdings.holders = {{.path = "__main__.losses", .graphs = holdings.steps}};
  });
  const auto findings = diagnose(history).findings;
  REQUIRE(findings.size() == 1);
  CHECK(findings[0].holder == "__main__.losses");
}

TEST_CASE("growth of only torch's reserve is not put down to tensors") {
  const auto finding = first_finding(with_censuses([](int epoch, Sample& sample, Holdings&) {
    sample.gpu_allocated = GiB;
    sample.gpu = epoch * GiB;
  }));
  CHECK(finding.cause == Cause::unexplained_growth);
}

TEST_CASE("a GPU OOM is fragmentation only if much was reserved and unused") {
  CHECK(first_finding(with_gpu_oom(GiB, 20 * GiB)).cause == Cause::gpu_fragmentation);
  CHECK(diagnose(with_gpu_oom(20 * MiB, 1843 * MiB)).findings.empty());
  CHECK(diagnose(with_gpu_oom(30 * GiB, 20 * GiB)).findings.empty());
}

TEST_CASE("a small queue is a problem only where /dev/shm is as small") {
  const auto queue = [](int, Sample& sample, Holdings&) {
    sample.worker_count = 4;
    sample.dev_shm = sample.usage.shared = 60 * MiB;
  };
  const auto finding = first_finding(with_censuses(queue, {.dev_shm = 64 * MiB}));
  CHECK(finding.cause == Cause::loader_queue);
  CHECK(finding.severity == Severity::problem);
  CHECK(diagnose(with_censuses(queue, {.dev_shm = 8 * GiB})).findings.empty());
  CHECK(diagnose(with_censuses(queue, {.dev_shm = 0})).findings.empty());  // mounted with no limit
}

TEST_CASE("copy-on-write that levels off under the limit gets no forecast") {
  const auto finding =
      first_finding(with_censuses([](int epoch, Sample& sample, Holdings& holdings) {
        sample.worker_count = 4;
        sample.copied = sample.usage.workers = 50 * MiB * epoch;
        holdings.holders = {
            {.path = "__main__.vocabulary", .small_objects = 300 * MiB},
            {.path = "__main__.data.names", .of_dataset = true, .small_objects = 200 * MiB}};
      }));
  CHECK(finding.cause == Cause::worker_copy_on_write);
  CHECK(finding.holder == "__main__.data.names");
  CHECK_FALSE(finding.time_to_limit);
}

TEST_CASE("idle weights are a note until memory runs out") {
  RunHistory history = with_censuses([](int, Sample&, Holdings& holdings) {
    holdings.steps_traced = 5;
    holdings.holders = {{.path = "__main__.encoders", .unused = 500 * MiB}};
  });
  CHECK(first_finding(history).cause == Cause::idle_weights);
  CHECK(first_finding(history).severity == Severity::note);
  history.add(Ending{.outcome = Outcome::over_limit});
  CHECK(first_finding(history).severity == Severity::problem);
}

}  // namespace
}  // namespace lowtide::fake_runs
