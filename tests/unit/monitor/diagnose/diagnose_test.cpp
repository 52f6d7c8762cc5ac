#include <doctest/doctest.h>

#include <cmath>
#include <functional>
#include <random>

#include "monitor/diagnose/verdict.h"
#include "report/text.h"

namespace lowtide {
namespace {

using Curve = std::function<double(int)>;  // MiB at each epoch

Bytes bytes(double mebibytes) {
  return std::llround(mebibytes * MiB);
}

Sample end_of_epoch(int epoch, const Usage& usage) {
  return {.time = epoch * 10.0,
          .place = {"epoch", epoch},
          .ended = "epoch",
          .steps = epoch * 10,
          .counts = {{{"epoch", epoch}}},
          .usage = usage,
          .peak = usage.total(),
          .rss = usage.total(),
          .available = (10 * GiB) - usage.total()};
}

RunSummary trained(int epochs, const Curve& curve, Bytes Usage::* part = &Usage::trainer) {
  RunSummary summary(1024);
  summary.add(Limit{.bytes = 10 * GiB});
  for (int epoch = 1; epoch <= epochs; ++epoch) {
    Usage usage{.trainer = 500 * MiB, .workers = 400 * MiB};
    usage.*part += bytes(curve(epoch));
    summary.add(end_of_epoch(epoch, usage));
  }
  return summary;
}

/// Of 200 runs of `curve` with `noise` MiB added, how many have a problem.
int problems_in_200(int epochs, double noise, const Curve& curve) {
  std::mt19937 random(1);  // NOLINT(*-random-generator-seed)
  std::normal_distribution<double> jitter(0, noise);
  int problems = 0;
  for (int run = 0; run < 200; ++run) {
    const auto summary = trained(epochs, [&](int epoch) { return curve(epoch) + jitter(random); });
    problems += diagnose(summary).has_problem() ? 1 : 0;
  }
  return problems;
}

}  // namespace

TEST_CASE("growth is placed, measured and extrapolated") {
  const auto verdict = diagnose(trained(20, [](int epoch) { return 20 * epoch; }, &Usage::workers));
  REQUIRE(verdict.has_problem());
  const Finding& finding = verdict.findings.front();
  CHECK(finding.cause == "unexplained-growth");
  CHECK(finding.bytes_per_epoch == 20 * MiB);
  CHECK(finding.summary.find("loader workers") != std::string::npos);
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

TEST_CASE(
    "a leak is found by the clock although the machine's speed varies, and a warm-up is not") {
  const auto judged = [](const std::function<double(double)>& mebibytes_per_second) {
    RunSummary summary(1024);
    Bytes level = 400 * MiB;
    for (int quarter = 0; quarter <= 28; ++quarter) {
      const Seconds time = quarter / 4.0;
      level += bytes(mebibytes_per_second(time) / 4);
      summary.add(Sample{.time = time, .usage = {level}, .peak = level, .rss = level});
    }
    return diagnose(summary).has_problem();
  };
  CHECK(judged([](double time) { return time > 3 && time < 4.6 ? 50 : 120 - (6 * time); }));
  CHECK_FALSE(judged([](double time) { return 200 * std::exp(-time / 5); }));
}

TEST_CASE("a short run is not judged") {
  const auto verdict = diagnose(trained(3, [](int epoch) { return 500 * epoch; }));
  CHECK_FALSE(verdict.window);
  CHECK(verdict.findings.empty());
}

TEST_CASE("memory that moves into swap is still growth, and memory that only moves is not") {
  RunSummary leak(1024);
  RunSummary move(1024);
  for (int epoch = 1; epoch <= 20; ++epoch) {
    Sample sample = end_of_epoch(epoch, {.trainer = 4 * GiB});
    sample.swap = 100 * MiB * epoch;
    leak.add(sample);
    sample.usage.trainer -= 100 * MiB * epoch;
    move.add(sample);
  }
  CHECK(diagnose(leak).has_problem());
  CHECK(diagnose(move).findings.empty());
}

TEST_CASE("growth on the GPU is set against the card") {
  RunSummary summary(1024);
  for (int epoch = 1; epoch <= 10; ++epoch) {
    Sample sample = end_of_epoch(epoch, {.trainer = GiB});
    sample.gpu = epoch * GiB;
    summary.add(sample);
  }
  summary.add(GpuSample{.total = 16 * GiB, .used = 11 * GiB, .job = 10 * GiB});
  const auto verdict = diagnose(summary);
  REQUIRE(verdict.has_problem());
  CHECK(verdict.findings.front().time_to_limit == 50);
  CHECK(summary.gpu_peak == 10 * GiB);
}

TEST_CASE("a row shows the end of its epoch, and the peak of the validation after it") {
  RunSummary summary(1024);
  summary.add(end_of_epoch(1, {.trainer = GiB}));
  summary.add(Sample{
      .time = 11, .place = {"validation", 1}, .usage = {2 * GiB}, .peak = 3 * GiB, .rss = 1});
  summary.add(Sample{.time = 12, .place = {"epoch", 2}, .usage = {GiB}, .peak = GiB, .rss = 1});
  REQUIRE(summary.epochs().size() == 1);  // the second has had no step
  CHECK(summary.epochs()[0].usage.trainer == GiB);
  CHECK(summary.epochs()[0].peak == 3 * GiB);
  CHECK(text_report(summary, {}).find("in validation after epoch 1.") != std::string::npos);
}

TEST_CASE("a long run is held in bounded memory and shown on one screen") {
  auto summary = trained(50'000, [](int epoch) { return epoch / 20.0; });
  summary.add(Ending{.outcome = Outcome::exited, .exit_code = 0});
  CHECK(summary.epochs().size() <= 1024);
  CHECK(summary.epochs().front().epoch == 1);
  CHECK(summary.epochs().back().epoch == 50'000);
  CHECK(summary.by_time.rows().size() <= 256);
  const auto verdict = diagnose(summary);
  CHECK(verdict.has_problem());
  CHECK(std::ranges::count(text_report(summary, verdict), '\n') <= 24);
}

}  // namespace lowtide
