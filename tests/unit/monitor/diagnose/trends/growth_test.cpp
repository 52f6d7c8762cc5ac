#include <doctest/doctest.h>

#include <cmath>
#include <random>

#include "unit/monitor/diagnose/fixtures.h"

namespace lowtide::fake_runs {
namespace {

/// Of 200 runs of `curve` with `noise` MiB added, how many have a problem.
int problems_in_200(int epochs, double noise, const Curve& curve) {
  std::mt19937 random(1);  // NOLINT(*-random-generator-seed)
  std::normal_distribution<double> jitter(0, noise);
  int problems = 0;
  for (int run = 0; run < 200; ++run) {
    const auto history =
        following(epochs, [&](int epoch) { return curve(epoch) + jitter(random); });
    problems += diagnose(history).has_problem() ? 1 : 0;
  }
  return problems;
}

TEST_CASE("growth is located, measured and extrapolated") {
  const auto finding =
      first_finding(following(20, [](int epoch) { return 20 * epoch; }, &Usage::workers));
  CHECK(finding.severity == Severity::problem);
  CHECK(finding.cause == Cause::unexplained_growth);
  CHECK(finding.bytes_per_epoch == 20 * MiB);
  CHECK(finding.growth.value_or(GrowthShare{}).region == MemoryRegion::workers);
  CHECK(finding.time_to_limit.value_or(0) == doctest::Approx((10240 - 1300) / 20.0 * 10));
}

TEST_CASE("a leak is found through noise, beside a step, and when it starts late") {
  CHECK(problems_in_200(20, 15, [](int epoch) { return 20 * epoch; }) >= 190);
  CHECK(problems_in_200(30, 10, [](int epoch) { return (20 * epoch) + (epoch > 14 ? 460 : 0); }) >=
        190);
  CHECK(problems_in_200(40, 10, [](int epoch) { return 30 * std::max(epoch - 24, 0); }) >= 190);
}

TEST_CASE("a leak is found in stairs, in the last few epochs, and in only four") {
  CHECK(problems_in_200(16, 5, [](int epoch) { return 200 * (epoch / 5); }) >= 190);
  CHECK(problems_in_200(12, 5, [](int epoch) { return 150 * std::max(epoch - 8, 0); }) >= 190);
  CHECK(problems_in_200(4, 5, [](int epoch) { return 100 * epoch; }) >= 190);
  CHECK(problems_in_200(40, 5, [](int epoch) { return 200 * std::min(epoch / 5, 4); }) == 0);
}

TEST_CASE("noise, warm-up, drift, a step and a plateau are no problem") {
  for (const int epochs : {4, 5, 8, 16, 100}) {
    CHECK(problems_in_200(epochs, 20, [](int) { return 0; }) == 0);
    CHECK(problems_in_200(epochs, 10, [](int epoch) { return 600 * (1 - std::pow(0.4, epoch)); }) ==
          0);
    CHECK(problems_in_200(epochs, 10, [&](int epoch) { return epoch > epochs - 3 ? 460 : 0; }) ==
          0);
  }
  CHECK(problems_in_200(16, 14, [](int epoch) { return (5.5 * epoch) + (epoch > 6 ? 460 : 0); }) <=
        2);
  CHECK(problems_in_200(40, 2, [](int epoch) { return 50 * std::min(epoch, 32); }) == 0);
}

TEST_CASE("a leak is found over time although the machine's speed varies, and a warm-up is not") {
  const auto has_problem = [](const std::function<double(double)>& mib_per_second) {
    RunHistory history(1024);
    Bytes level = 400 * MiB;
    for (int quarter = 0; quarter <= 28; ++quarter) {
      const Seconds time = quarter / 4.0;
      level += from_mib(mib_per_second(time) / 4);
      history.add(Sample{.time = time, .usage = {level}, .peak = level, .rss = level});
    }
    return diagnose(history).has_problem();
  };
  CHECK(has_problem([](double time) { return time > 3 && time < 4.6 ? 50 : 120 - (6 * time); }));
  CHECK_FALSE(has_problem([](double time) { return 200 * std::exp(-time / 5); }));
}

TEST_CASE("a short run is not judged") {
  const auto diagnosis = diagnose(following(3, [](int epoch) { return 500 * epoch; }));
  CHECK_FALSE(diagnosis.window);
  CHECK(diagnosis.findings.empty());
}

TEST_CASE("growth that goes to swap is still growth, and memory that only moves there is not") {
  RunHistory leaking(1024);
  RunHistory moving(1024);
  for (int epoch = 1; epoch <= 20; ++epoch) {
    Sample sample = end_of_epoch(epoch, {.trainer = 4 * GiB});
    sample.swap = 100 * MiB * epoch;
    leaking.add(sample);
    sample.usage.trainer -= 100 * MiB * epoch;
    moving.add(sample);
  }
  CHECK(diagnose(leaking).has_problem());
  CHECK(diagnose(moving).findings.empty());
}

TEST_CASE("a holder that the last census finds under a new name still explains the growth") {
  const auto ending_with = [](const Holder& last) {
    return first_finding(with_censuses([&](int epoch, Sample& sample, Holdings& holdings) {
      leak(epoch, sample, holdings);
      if (epoch == 12) holdings.holders = {last};
    }));
  };
  const Finding renamed = ending_with({.path = "__main__.results", .bytes = 1200 * MiB});
  CHECK(renamed.cause == Cause::retained_objects);
  CHECK(renamed.severity == Severity::problem);
  CHECK(renamed.holder == "__main__.kept");
  CHECK_FALSE(ending_with({.path = "__main__.mean", .bytes = MiB}).holder);
}

TEST_CASE("growth on the GPU is extrapolated to the card's size") {
  RunHistory history(1024);
  for (int epoch = 1; epoch <= 10; ++epoch) {
    Sample sample = end_of_epoch(epoch, {.trainer = GiB});
    sample.gpu = epoch * GiB;
    history.add(sample);
  }
  history.add(GpuSample{.total = 16 * GiB, .used = 11 * GiB, .job = 10 * GiB});
  const auto diagnosis = diagnose(history);
  REQUIRE(diagnosis.has_problem());
  CHECK(diagnosis.findings.front().time_to_limit == 50);
  CHECK(history.summary.gpu.peak() == 10 * GiB);
}

}  // namespace
}  // namespace lowtide::fake_runs
