#include <doctest/doctest.h>

#include "monitor/recording/recorder.h"

namespace lowtide {

TEST_CASE("a flood of marks is thinned, but its peak and its counts are kept") {
  std::size_t size = 0;
  Sample highest;
  Counts counts;
  Recorder recorder([&](const Record& record, std::string_view line) {
    size += line.size();
    const auto& sample = std::get<Sample>(record);
    if (sample.peak > highest.peak) highest = sample;
    counts = sample.counts.value_or(counts);
  });
  constexpr int marks = 100'000;
  for (int mark = 1; mark <= marks; ++mark) {
    recorder.offer({.time = mark * 0.001,
                    .place = {"save", mark},
                    .counts = {{{"save", mark}}},
                    .peak = mark == 77'777 ? GiB : MiB},
                   mark == marks ? Recorder::Reason::last : Recorder::Reason::mark);
  }
  CHECK(size < 2'000'000);
  CHECK(highest.peak == GiB);
  CHECK(highest.peak_place.value_or(highest.place) == Place{"save", 77'777});
  CHECK(counts["save"] == marks);
}

TEST_CASE("a week has few readings of its ranks") {
  int readings = 0;
  Recorder recorder([&](const Record& record, std::string_view) {
    readings += std::get<Sample>(record).ranks.empty() ? 0 : 1;
  });
  for (int step = 1; step < 2000; ++step) {
    Sample sample{.time = 0.15 * step * step, .ranks = std::vector<RankUsage>(8)};
    recorder.offer(sample, Recorder::Reason::routine);
    sample.ended = "epoch";
    recorder.offer(sample, Recorder::Reason::mark);
  }
  CHECK(readings > 500);
  CHECK(readings < 2000);
}

}  // namespace lowtide
