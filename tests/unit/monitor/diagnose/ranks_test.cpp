#include <doctest/doctest.h>

#include "unit/monitor/diagnose/fixtures.h"

namespace lowtide::fake_runs {
namespace {

std::vector<std::int64_t> outliers(const Diagnosis& diagnosis) {
  std::vector<std::int64_t> numbers;
  for (const Rank& rank : diagnosis.ranks) {
    if (rank.difference) numbers.push_back(rank.number);
  }
  return numbers;
}

TEST_CASE("growth on one rank is that rank's, in its trainer, its workers or its GPU") {
  for (const RankChange& change :
       {leak_on_rank(2), leak_on_rank(2, &RankUsage::workers), RankChange(leak_on_gpu_of_rank_2)}) {
    const Diagnosis diagnosis = diagnose(with_ranks(0, 4, change));
    REQUIRE(diagnosis.findings.size() == 1);
    CHECK(diagnosis.findings[0].rank == 2);
    CHECK(outliers(diagnosis) == std::vector<std::int64_t>{2});
  }
}

TEST_CASE("workers that pile up on one rank are that rank's") {
  const Diagnosis diagnosis = diagnose(with_ranks(0, 2, [](RankUsage& usage, int epoch) {
    if (usage.rank != 1) return;
    usage.worker_count += epoch;
    usage.workers += 50 * MiB * epoch;
  }));
  REQUIRE(diagnosis.findings.size() == 1);
  CHECK(diagnosis.findings[0].cause == Cause::worker_pileup);
  CHECK(diagnosis.findings[0].rank == 1);
}

TEST_CASE("growth on every rank names no rank") {
  const Diagnosis diagnosis = diagnose(with_ranks(0, 2, leak_on_all_ranks));
  REQUIRE(diagnosis.has_problem());
  CHECK_FALSE(diagnosis.findings[0].rank);
  CHECK(outliers(diagnosis).empty());
}

TEST_CASE("a rank that is only larger is an outlier, but no problem") {
  const Diagnosis diagnosis = diagnose(with_ranks(0, 2, [](RankUsage& usage, int) {
    if (usage.rank == 0) usage.trainer += GiB;
  }));
  CHECK(diagnosis.findings.empty());
  CHECK(outliers(diagnosis) == std::vector<std::int64_t>{0});
}

TEST_CASE("a rank's level includes its workers, although its last samples have none") {
  const Diagnosis diagnosis = diagnose(with_ranks(0, 2, [](RankUsage& usage, int epoch) {
    if (epoch > 17) usage = {.rank = usage.rank, .trainer = 601 * MiB};
  }));
  CHECK(diagnosis.ranks.at(0).level.worker_count == 2);
}

}  // namespace
}  // namespace lowtide::fake_runs
