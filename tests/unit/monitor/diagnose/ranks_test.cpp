#include <doctest/doctest.h>

#include <functional>

#include "monitor/diagnose/cluster.h"
#include "monitor/recording/recorder.h"
#include "report/markdown.h"
#include "report/text.h"

namespace lowtide {
namespace {

using Change = std::function<void(RankUsage& usage, int epoch)>;

Sample sample_of_ranks(int epoch, int first, int count, const Change& change) {
  Sample sample{.time = epoch * 10.0,
                .place = {"epoch", epoch},
                .ended = "epoch",
                .steps = epoch * 10,
                .counts = {{{"epoch", epoch}, {"save", first == 0 ? epoch : 0}}}};
  for (int rank = first; rank < first + count; ++rank) {
    RankUsage usage{.rank = rank, .trainer = 500 * MiB, .workers = 100 * MiB, .worker_count = 2};
    change(usage, epoch);
    sample.usage.trainer += usage.trainer;
    sample.usage.workers += usage.workers;
    sample.worker_count = plus(sample.worker_count, usage.worker_count);
    sample.gpu = plus(sample.gpu, usage.gpu);
    sample.ranks.push_back(usage);
  }
  sample.peak = sample.rss = sample.usage.total();
  return sample;
}

RunSummary node_with_ranks(int first, int count, const Change& change) {
  RunSummary summary(1024);
  summary.add(Limit{.bytes = 16 * GiB});
  for (int epoch = 1; epoch <= 20; ++epoch)
    summary.add(sample_of_ranks(epoch, first, count, change));
  summary.add(Ending{.time = 200, .outcome = Outcome::exited, .exit_code = 0});
  return summary;
}

Change leak_on(std::int64_t rank, Bytes RankUsage::* part = &RankUsage::trainer) {
  return [=](RankUsage& usage, int epoch) {
    if (usage.rank == rank) usage.*part += 30 * MiB * epoch;
  };
}

void leak_on_all(RankUsage& usage, int epoch) {
  usage.trainer += 30 * MiB * epoch;
}

std::vector<std::int64_t> singled_out(const Verdict& verdict) {
  std::vector<std::int64_t> numbers;
  for (const Rank& rank : verdict.ranks) {
    if (rank.difference) numbers.push_back(rank.number);
  }
  return numbers;
}

Overview overview_of(int nodes, int ranks_each, const Change& change) {
  Cluster cluster;
  for (int node = nodes - 1; node >= 0; --node) {
    cluster.add(node_with_ranks(node * ranks_each, ranks_each, change),
                "node-secret-host/" + std::to_string(nodes - node));
  }
  return std::move(cluster).overview();
}

}  // namespace

TEST_CASE("growth on one rank is that rank's, in its trainer, its workers or its GPU") {
  const Change on_the_gpu = [](RankUsage& usage, int epoch) {
    usage.gpu = GiB + (usage.rank == 2 ? 100 * MiB * epoch : 0);
  };
  for (const Change& leak : {leak_on(2), leak_on(2, &RankUsage::workers), on_the_gpu}) {
    const Verdict verdict = diagnose(node_with_ranks(0, 4, leak));
    REQUIRE(verdict.findings.size() == 1);
    CHECK(verdict.findings[0].rank == 2);
    CHECK(verdict.findings[0].summary.ends_with("Of ranks 0 to 3, only rank 2 grows so."));
    CHECK(singled_out(verdict) == std::vector<std::int64_t>{2});
  }
}

TEST_CASE("workers that pile up on one rank are that rank's") {
  const Verdict verdict = diagnose(node_with_ranks(0, 2, [](RankUsage& usage, int epoch) {
    if (usage.rank != 1) return;
    usage.worker_count += epoch;
    usage.workers += 50 * MiB * epoch;
  }));
  REQUIRE(verdict.findings.size() == 1);
  CHECK(verdict.findings[0].cause == "worker-pileup");
  CHECK(verdict.findings[0].rank == 1);
}

TEST_CASE("growth on every rank is no one rank's") {
  const Verdict verdict = diagnose(node_with_ranks(0, 2, leak_on_all));
  REQUIRE(verdict.has_problem());
  CHECK_FALSE(verdict.findings[0].rank);
  CHECK(singled_out(verdict).empty());
}

TEST_CASE("a rank that is only larger differs, but is no problem") {
  const Verdict verdict = diagnose(node_with_ranks(0, 2, [](RankUsage& usage, int) {
    if (usage.rank == 0) usage.trainer += GiB;
  }));
  CHECK(verdict.findings.empty());
  CHECK(singled_out(verdict) == std::vector<std::int64_t>{0});
}

TEST_CASE("a rank is shown with its workers, although it was last read without them") {
  const Verdict verdict = diagnose(node_with_ranks(0, 2, [](RankUsage& usage, int epoch) {
    if (epoch > 17) usage = {.rank = usage.rank, .trainer = 601 * MiB};
  }));
  CHECK(verdict.ranks.at(0).level.worker_count == 2);
}

TEST_CASE("the node nearest its limit is shown, with the counts and the findings of all") {
  const auto [summary, verdict] = overview_of(3, 2, leak_on(3));
  REQUIRE(verdict.nodes.size() == 3);
  CHECK(verdict.nodes[1].is_shown);
  CHECK(summary.count_of("save") == 20);
  CHECK(verdict.ranks.size() == 6);
  REQUIRE(verdict.findings.size() == 1);
  CHECK(verdict.findings[0].node == 1);
  CHECK(text_report(summary, verdict).find("on rank 3 of node 1") != std::string::npos);
}

TEST_CASE("a problem on one node and a note on another are not each called the only one") {
  const auto [summary, verdict] = overview_of(2, 1, [](RankUsage& usage, int epoch) {
    usage.trainer += (usage.rank == 0 ? 30 * MiB : 5 * MiB / 2) * epoch;
  });
  REQUIRE(verdict.findings.size() == 2);
  CHECK(text_report(summary, verdict).find("other node") == std::string::npos);
}

TEST_CASE("what all of many nodes show is told once, and fits a bug report") {
  const auto [summary, verdict] = overview_of(128, 8, leak_on_all);
  REQUIRE(verdict.findings.size() == 1);
  CHECK_FALSE(verdict.findings[0].node);
  const auto markup = markdown_report(summary, verdict);
  CHECK(markup.size() < 10'000);
  CHECK(markup.find("secret-host") == std::string::npos);
}

TEST_CASE("a week has few readings of its ranks") {
  int readings = 0;
  Recorder recorder([&](const Record& record, std::string_view) {
    readings += std::get<Sample>(record).ranks.empty() ? 0 : 1;
  });
  for (int step = 1; step < 2000; ++step) {
    for (const auto reason : {Recorder::Reason::routine, Recorder::Reason::mark}) {
      Sample sample = sample_of_ranks(1, 0, 8, leak_on_all);
      sample.time = 0.15 * step * step;
      if (reason == Recorder::Reason::routine) sample.ended.reset();
      recorder.offer(sample, reason);
    }
  }
  CHECK(readings > 500);
  CHECK(readings < 2000);
}

}  // namespace lowtide
