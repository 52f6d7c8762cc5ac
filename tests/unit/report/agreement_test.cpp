#include <doctest/doctest.h>

#include <array>
#include <set>
#include <sstream>

#include "report/report.h"
#include "unit/report/generated_runs.h"

// A report's figures must agree with each other, whatever the run.
namespace lowtide::fake_runs {
namespace {

constexpr unsigned generated_runs = 600;

std::string report_as(Format format, const RunHistory& history) {
  std::string text;
  write_report([&](std::string_view part) { text += part; }, format, history.summary,
               diagnose(history));
  return text;
}

/// Reads the "1.5 GiB" that follows `lead`, in MiB.
double size_after(const std::string& lead, const std::string& text) {
  std::istringstream words(text.substr(text.find(lead) + lead.size()));
  double number = 0;
  std::string unit;
  words >> number >> unit;
  return unit.starts_with("GiB") ? number * 1024 : number;
}

void check_growth(const Finding& finding, const GrowthShare& growth, const RunSummary& summary) {
  const WindowBounds& window = growth.window;
  const double span = window.by_epoch ? static_cast<double>(window.last_epoch - window.first_epoch)
                                      : window.to - window.from;
  const auto shown = static_cast<double>(growth.last_level - growth.first_level);
  const double slack = (2 * growth.noise) + MiB;
  CHECK(shown >= growth.rate * span / 3);
  CHECK(growth.rate * span <= shown + slack);
  CHECK(static_cast<double>(growth.bytes) <= shown + slack);
  CHECK(finding.bytes >= growth.bytes);
  if (!growth.forecast) return;
  const Bytes last = summary.last_sample.value_or(Sample{}).usage.total();
  CHECK(growth.forecast->time_left * static_cast<double>(finding.bytes_per_second.value_or(0)) <=
        1.01 * static_cast<double>(GeneratedRun::limit - std::min(last, growth.last_level)));
}

TEST_CASE("findings agree with the levels of their run, and with each other") {
  int rates = 0;
  for (unsigned seed = 0; seed < generated_runs; ++seed) {
    CAPTURE(seed);
    const RunHistory history = GeneratedRun(seed).history;
    const auto findings = diagnose(history).findings;
    Bytes claimed = 0;
    std::set<std::string> holders;
    std::set<Severity> unexplained;
    for (const Finding& finding : findings) {
      claimed += finding.bytes;
      CHECK(finding.bytes > 0);
      CHECK(finding.from <= finding.to);
      if (finding.holder) CHECK(holders.insert(*finding.holder).second);
      CHECK_FALSE(unexplained.contains(finding.severity));
      if (finding.cause == Cause::unexplained_growth) unexplained.insert(finding.severity);
      if (!finding.growth) continue;
      check_growth(finding, *finding.growth, history.summary);
      ++rates;
    }
    const auto samples = history.summary.by_time.samples();
    const Bytes lowest = std::ranges::min(samples, {}, &CompactSample::rss).rss;
    const Bytes range = history.summary.peak.value_or(Peak{}).bytes - lowest;
    CHECK(claimed <= range + (range / 100 * 15));
  }
  CHECK(rates > generated_runs / 4);
}

TEST_CASE("the size of a leak is that of the whole run, within 15%") {
  int leaks = 0;
  for (unsigned seed = 0; seed < generated_runs; ++seed) {
    CAPTURE(seed);
    const GeneratedRun run(seed);
    const auto leak = run.plain_leak();
    if (!leak) continue;
    const auto findings = diagnose(run.history).findings;
    REQUIRE(findings.size() == 1);
    CHECK(std::abs((static_cast<double>(findings.front().bytes) / *leak) - 1) <= 0.15);
    ++leaks;
  }
  CHECK(leaks > 20);
}

TEST_CASE("a report says that nothing grows only beside levels that bear it out") {
  std::set<bool> outcomes;
  for (unsigned seed = 0; seed < generated_runs / 3; ++seed) {
    CAPTURE(seed);
    const auto text = report_as(Format::markdown, GeneratedRun(seed).history);
    const auto denial = text.find("No steady growth");
    outcomes.insert(denial == std::string::npos);
    if (denial == std::string::npos) continue;
    const auto sentence = text.substr(denial);
    CHECK(size_after(" to ", sentence) <= 1.12 * size_after(" from ", sentence));
  }
  CHECK(outcomes.size() == 2);
}

TEST_CASE("a comparison's change in growth is the difference of the rates beside it") {
  const auto compared = [](unsigned seed) {
    return ComparedRun{.metrics = trials::RunMetrics::of(GeneratedRun(seed).history)};
  };
  for (unsigned seed = 0; seed < generated_runs / 6; ++seed) {
    CAPTURE(seed);
    const auto before = compared(seed);
    const auto after = compared(seed + 1);
    if (!before.metrics.slope || !after.metrics.slope) continue;
    const auto text = comparison_report(Format::text, before, after);
    std::istringstream row(text.substr(text.find("growth  ")));
    std::string title;
    std::array<double, 3> rates{};
    std::array<std::string, 3> units;
    row >> title >> rates[0] >> units[0] >> rates[1] >> units[1] >> rates[2] >> units[2];
    CHECK(units[0].starts_with("MiB/"));
    CHECK(std::ranges::count(units, units[0]) == 3);
    CHECK(rates[2] == doctest::Approx(rates[1] - rates[0]));
  }
}

}  // namespace
}  // namespace lowtide::fake_runs
