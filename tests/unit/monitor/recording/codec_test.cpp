#include <doctest/doctest.h>

#include <random>

#include "base/error.h"
#include "monitor/recording/codec.h"

namespace lowtide {
namespace {

Sample full_sample() {
  return {.time = 1.5,
          .place = {"epoch", 3},
          .ended = "epoch",
          .steps = 0,
          .counts = {{{"save", 2}}},
          .usage = {1, 2, 3, 4},
          .peak = 11,
          .peak_place = Place{"save", 2},
          .swap = 0,
          .pressure_some = 0.25};
}

}  // namespace

TEST_CASE("records survive a round trip, with zero and unknown kept apart") {
  for (const Record& record : std::vector<Record>{
           Header{.attached = true, .command = {"a", ""}, .settings = {{"A", "b"}}},
           MemoryLimit{1, 2, LimitSource::cgroup}, full_sample(),
           ProcessSample{.role = Role::worker, .pss = MemorySplit{1, 2, 3}},
           ProbeMessage{.rank = 0, .saving = true}, Ending{1, Outcome::over_limit, 0}}) {
    CHECK(encode(decode(encode(record)).value_or(Notice{})) == encode(record));
  }
  const auto sample = std::get<Sample>(decode(encode(full_sample())).value_or(Sample{}));
  CHECK(sample.swap == 0);
  CHECK_FALSE(sample.pss);
  CHECK(sample.peak_place == Place{"save", 2});
}

TEST_CASE("what a later release adds is skipped") {
  CHECK_FALSE(decode(R"({"type":"forecast"})"));
  CHECK(decode(R"({"type":"process","role":"coach","colour":[1]})"));
}

TEST_CASE("a probe message from an old recording still decodes") {
  const auto old = decode(R"({"type":"probe","protocol":1,"steps":3})");
  CHECK(std::get<ProbeMessage>(old.value_or(ProbeMessage{})).steps == 3);
}

TEST_CASE("only the format is read from the header of a later format") {
  const auto later = decode(R"({"type":"header","format":2,"pid":"many"})");
  CHECK(std::get<Header>(later.value_or(Header{})).format == 2);
}

TEST_CASE("a damaged line is an Error and nothing worse") {
  for (const char* line : {"", "[]", "{}", R"({"type":1})", R"({"type":"sample","peak":-1})",
                           R"({"type":"sample","peak":1e300})", R"({"type":"sample","peak":"1"})",
                           R"({"type":"sample","counts":3})", R"({"type":"process","pid":1e10})"}) {
    CHECK_THROWS_AS(decode(line), Error);
  }
  CHECK_THROWS_AS(decode(std::string(500'000, '[')), Error);
  CHECK_THROWS_AS(
      decode(R"({"a":)" + std::string(200'000, '[') + std::string(200'000, ']') + R"(,"b":1})"),
      Error);

  std::mt19937 random(1);  // NOLINT(*-random-generator-seed)
  int refused = 0;
  for (int round = 0; round < 2000; ++round) {
    auto line = encode(full_sample());
    line[random() % line.size()] = static_cast<char>(random());
    try {
      decode(line);
    } catch (const Error&) {
      ++refused;
    }
  }
  CHECK(refused > 1000);
}

TEST_CASE("a field is not mistaken for a nested field of the same name") {
  const auto record =
      decode(R"({"new":{"peak":1,"a":[{"rss":2}]},"type":"sample","peak":3,"swap":null})");
  const auto sample = std::get<Sample>(record.value_or(Sample{}));
  CHECK(sample.peak == 3);
  CHECK(sample.rss == 0);
  CHECK_FALSE(sample.swap);
}

TEST_CASE("each limit on a line allows its maximum, and no more") {
  const auto nested = [](std::size_t depth) {
    return R"({"type":"notice","a":)" + std::string(depth - 1, '[') + std::string(depth - 1, ']') +
           "}";
  };
  CHECK(decode(nested(32)));
  CHECK_THROWS_WITH(decode(nested(33)), "it is nested more than 32 deep");
  CHECK(decode(encode(Header{.command = std::vector<std::string>(65'536)})));
  CHECK_THROWS_WITH(decode(encode(Header{.command = std::vector<std::string>(100'000)})),
                    "it has more than 100,000 values");
  CHECK(decode(encode(Sample{.ranks = std::vector<RankUsage>(max_ranks)})));
  CHECK_THROWS_WITH(decode(encode(Sample{.ranks = std::vector<RankUsage>(max_ranks + 1)})),
                    "a list has more than 256 entries");
  Census census{.holdings = {.holders = std::vector<Holder>(max_holders, {.bytes = 1})}};
  CHECK(decode(encode(census)));
  census.holdings.holders.push_back({.bytes = 1});
  CHECK_THROWS_WITH(decode(encode(census)), "a list has more than 40 entries");
}

}  // namespace lowtide
