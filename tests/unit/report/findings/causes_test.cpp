#include "report/findings/cause_text.h"

#include <doctest/doctest.h>

#include <algorithm>

#include "report/findings/phrases.h"
#include "report/report.h"
#include "unit/monitor/diagnose/fixtures.h"

namespace lowtide::fake_runs {
namespace {

std::string first_remedy(const RunHistory& history) {
  return text_of(first_finding(history)).all_remedies();
}

TEST_CASE("a count has its thousands grouped, and its noun in the plural") {
  CHECK(format_count(1, "tensor") == "1 tensor");
  CHECK(format_count(1'204'812, "tensor") == "1,204,812 tensors");
  CHECK(format_count(-100'000, "item") == "-100,000 items");
}

TEST_CASE("a finding's summary says where memory grows") {
  const auto history = following(20, [](int epoch) { return 20 * epoch; }, &Usage::workers);
  CHECK(text_of(first_finding(history)).summary.find("loader workers") != std::string::npos);
}

TEST_CASE("--fix is advised only where it is off") {
  CHECK(
      first_remedy(with_censuses(grow_free_heap)).ends_with("`lowtide run --fix` gives it back."));
  CHECK(first_remedy(with_censuses(grow_free_heap, {.fix = true})).find("--fix") ==
        std::string::npos);
}

TEST_CASE("expandable segments are advised only where they are off") {
  CHECK(first_remedy(with_gpu_oom(GiB, 20 * GiB)).ends_with("=expandable_segments:True`."));
  CHECK(first_remedy(
            with_gpu_oom(GiB, 20 * GiB, {{"PYTORCH_ALLOC_CONF", "expandable_segments: True"}}))
            .starts_with("Expandable segments are on already"));
}

TEST_CASE("a finding's summary names the one rank that grows") {
  for (const RankChange& change :
       {leak_on_rank(2), leak_on_rank(2, &RankUsage::workers), RankChange(leak_on_gpu_of_rank_2)}) {
    CHECK(text_of(first_finding(with_ranks(0, 4, change)))
              .summary.ends_with("Of ranks 0 to 3, only rank 2 grows so."));
  }
}

TEST_CASE("a report names the node and the rank of a finding") {
  const auto [summary, diagnosis] = diagnose_nodes(3, 2, leak_on_rank(3));
  CHECK(closing_report(summary, diagnosis).find("on rank 3 of node 1") != std::string::npos);
}

TEST_CASE("a problem on one node and a note on another are not each called the only one") {
  const auto [summary, diagnosis] = diagnose_nodes(2, 1, [](RankUsage& usage, int epoch) {
    usage.trainer += (usage.rank == 0 ? 30 * MiB : 5 * MiB / 2) * epoch;
  });
  REQUIRE(diagnosis.findings.size() == 2);
  CHECK(closing_report(summary, diagnosis).find("other node") == std::string::npos);
}

TEST_CASE("a finding of many nodes fits a bug report, and names no host") {
  const auto [summary, diagnosis] = diagnose_nodes(128, 8, leak_on_all_ranks);
  std::string markup;
  write_report([&](std::string_view text) { markup += text; }, Format::markdown, summary,
               diagnosis);
  CHECK(markup.size() < 10'000);
  CHECK(markup.find("secret-host") == std::string::npos);
}

TEST_CASE("a report places a peak in the validation after its epoch") {
  RunSummary summary(1024);
  summary.add(end_of_epoch(1, {.trainer = GiB}));
  summary.add(Sample{
      .time = 11, .place = {"validation", 1}, .usage = {2 * GiB}, .peak = 3 * GiB, .rss = 1});
  summary.add(Sample{.time = 12, .place = {"epoch", 2}, .usage = {GiB}, .peak = GiB, .rss = 1});
  CHECK(closing_report(summary, {}).find("in validation after epoch 1.") != std::string::npos);
}

TEST_CASE("a slow leak in a long run is reported on one screen") {
  auto history = following(50'000, [](int epoch) { return epoch / 20.0; });
  history.add(Ending{.outcome = Outcome::exited, .exit_code = 0});
  const auto diagnosis = diagnose(history);
  CHECK(diagnosis.has_problem());
  CHECK(std::ranges::count(closing_report(history.summary, diagnosis), '\n') <= 24);
}

}  // namespace
}  // namespace lowtide::fake_runs
