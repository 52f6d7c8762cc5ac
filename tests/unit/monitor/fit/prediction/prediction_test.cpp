#include <doctest/doctest.h>

#include <functional>
#include <vector>

#include "monitor/fit/prediction/alignment.h"
#include "monitor/fit/prediction/allocator_model.h"
#include "monitor/fit/prediction/size_law.h"

namespace lowtide::fit::prediction {

TEST_CASE("three sizes give a tensor's size with any other value") {
  const std::vector<std::function<Bytes(std::int64_t)>> shapes{
      [](auto) { return 4096; },
      [](auto batch) { return 3072 * batch; },
      [](auto tokens) { return 4 * 50257 * (tokens - 1); },
      [](auto tokens) { return 48 * tokens * tokens; },
      [](auto tokens) { return 48 * (tokens + 77) * (tokens + 77); },
      [](auto tokens) { return 24 * tokens * ((tokens + 15) / 16 * 16); },
      [](auto side) { return 256 * ((side + 7) / 8) * ((side + 7) / 8); },
      [](auto side) { return 768 * (((side / 16) * (side / 16)) + 1); },
      [](auto side) { return 4 * side * side * side; },
      [](auto side) {
        return 4096 + (96 * side * side) + (768 * ((side + 1) / 2) * ((side + 1) / 2));
      },
      [](auto batch) { return 147456 + (802816 * batch); },
  };
  for (std::size_t at = 0; at < shapes.size(); ++at) {
    const auto& shape = shapes[at];
    const std::vector<SizeSample> samples{{801, shape(801)}, {218, shape(218)}, {37, shape(37)}};
    INFO("shape ", at);
    for (const std::int64_t value : {40, 790, 832, 833, 2000}) {
      CHECK(SizeLaw(samples).at(value) == shape(value));
    }
  }
}

TEST_CASE("a batch that was cut short by the data set is left out") {
  const std::vector<SizeSample> samples{{70, 280 * KiB}, {210, 800 * KiB}, {13, 52 * KiB}};
  CHECK(SizeLaw(samples).at(75) == 75 * 4096);
}

TEST_CASE("a size stays positive and bounded, whatever the samples") {
  const std::vector<SizeSample> shrinking{{64, 36}, {13, 87}};
  CHECK(SizeLaw(shrinking).at(1000) == 36);
  const std::vector<SizeSample> cubic{{10, 1000}, {3, 27}};
  CHECK(SizeLaw(cubic).at(4 * GiB * GiB) == max_bytes);
}

TEST_CASE("allocations are matched across one that only one run makes") {
  const auto trace_at = [](Bytes value, bool has_extra) {
    Trace trace;
    for (Bytes layer = 1; layer <= 20; ++layer) {
      const auto temporary = trace.allocations.size();
      trace.allocate({.size = 1000 * layer * value});
      trace.allocate({.size = 7 * layer * value});
      if (has_extra && layer == 10) trace.allocate({.size = 5});
      trace.free(temporary);
    }
    return trace;
  };
  const auto sizes = matching_sizes(trace_at(8, true), 8, trace_at(4, false), 4);
  CHECK(sizes[2] == 1000 * 2 * 4);
  CHECK(!sizes[20]);
  CHECK(sizes.back() == 7 * 20 * 4);
}

TEST_CASE("a trace is read up to its first damaged line") {
  const Trace trace = parse_trace(
      "settings 1 0 4096\nworkspace 7 100\nalloc 512 100 0\nalloc 1024 100 0\nfree 1024\n"
      "free 512\nfree 99\nempty\noom\nalloc 512 -1 0\nalloc 512 1 0\n");
  CHECK(trace.settings.expandable_segments);
  CHECK(trace.settings.max_split_size == max_bytes);
  CHECK(trace.settings.limit == 4096);
  CHECK(trace.has_failure);
  CHECK(trace.events.size() == 5);
  REQUIRE(trace.allocations.size() == 2);
  CHECK(!trace.allocations[0].plan);
  CHECK(trace.allocations[1].plan == 7);
  CHECK(parse_trace("alloc 512 100 0").allocations.empty());
}

TEST_CASE("the two releases of torch break a tie between segments in opposite ways") {
  for (const auto rule : {TieBreak::oldest_segment, TieBreak::lowest_address}) {
    AllocatorModel model({}, rule, GiB);
    const auto older = model.allocate(12 * MiB, 0);
    const auto newer = model.allocate(12 * MiB, 0);
    model.free(older.value_or(-1));
    model.free(newer.value_or(-1));
    CHECK(model.allocate(12 * MiB, 0) == (rule == TieBreak::oldest_segment ? older : newer));
  }
}

}  // namespace lowtide::fit::prediction
