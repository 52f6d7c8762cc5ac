#include "monitor/policy/warner.h"

#include <doctest/doctest.h>

#include "unit/monitor/diagnose/fixtures.h"

namespace lowtide {

TEST_CASE("a leak that nears the limit gets one warning, and a slow one gets none") {
  const auto warnings = [](const fake_runs::EpochChange& change) {
    RunHistory history(1024);
    Warner warner;
    std::size_t count = 0;
    for (int epoch = 1; epoch <= 30; ++epoch) {
      fake_runs::add_epoch(history, epoch, change);
      count += warner.check(history.summary, diagnose(history)).size();
    }
    return count;
  };
  CHECK(warnings(fake_runs::leak) == 1);
  CHECK(warnings([](int epoch, Sample& sample, Holdings&) {
          sample.usage.trainer += 4 * MiB * epoch;
        }) == 0);
}

}  // namespace lowtide
