#include <doctest/doctest.h>

#include <random>

#include "base/error.h"
#include "monitor/recording/codec.h"
#include "monitor/recording/recorder.h"
#include "monitor/recording/secrets.h"

namespace lowtide {
namespace {

using Words = std::vector<std::string>;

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

TEST_CASE("what a later release adds is passed over") {
  CHECK_FALSE(decode(R"({"type":"forecast"})"));
  CHECK(decode(R"({"type":"process","role":"coach","colour":[1]})"));
  const auto later = decode(R"({"type":"probe","protocol":2,"steps":"many"})");
  CHECK(std::get<ProbeMessage>(later.value_or(ProbeMessage{})).protocol == 2);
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

TEST_CASE("a field is not mistaken for one of its name inside another") {
  const auto record =
      decode(R"({"new":{"peak":1,"a":[{"rss":2}]},"type":"sample","peak":3,"swap":null})");
  const auto sample = std::get<Sample>(record.value_or(Sample{}));
  CHECK(sample.peak == 3);
  CHECK(sample.rss == 0);
  CHECK_FALSE(sample.swap);
}

TEST_CASE("each limit of a line lets the most through, and no more") {
  const auto nested = [](std::size_t depth) {
    return R"({"type":"notice","a":)" + std::string(depth - 1, '[') + std::string(depth - 1, ']') +
           "}";
  };
  CHECK(decode(nested(32)));
  CHECK_THROWS_WITH(decode(nested(33)), "it is nested more than 32 deep");
  CHECK(decode(encode(Header{.command = Words(65'536)})));
  CHECK_THROWS_WITH(decode(encode(Header{.command = Words(100'000)})),
                    "it has more than 100,000 values");
  CHECK(decode(encode(Sample{.ranks = std::vector<RankUsage>(max_ranks)})));
  CHECK_THROWS_WITH(decode(encode(Sample{.ranks = std::vector<RankUsage>(max_ranks + 1)})),
                    "a list has more than 256 entries");
  Census census{.holdings = {.holders = std::vector<Holder>(max_holders, {.bytes = 1})}};
  CHECK(decode(encode(census)));
  census.holdings.holders.push_back({.bytes = 1});
  CHECK_THROWS_WITH(decode(encode(census)), "a list has more than 40 entries");
}

TEST_CASE("secrets are masked") {
  CHECK(mask_secrets(Words{"--hub-token", "a b", "--api_key=c d", "db.password=e;f", "x"}) ==
        Words{"--hub-token", "***", "--api_key=***", "db.password=***", "x"});
  CHECK(mask_secrets("HF_TOKEN=abc python x.py --password 'a b' --lr 1") ==
        "HF_TOKEN=*** python x.py --password '***' --lr 1");
  CHECK(mask_secrets(R"({"apiKey": "abc", "lr": 1})") == R"({"apiKey": "***", "lr": 1})");
  CHECK(mask_secrets("https://me:pw@host/a@b?sig=abc&v=1") == "https://***@host/a@b?sig=***&v=1");
  CHECK(mask_secrets("Authorization: Bearer abc") == "Authorization: Bearer ***");
  CHECK(mask_secrets("login hf_" + std::string(34, 'q')) == "login ***");
  CHECK(mask_secrets("login " + std::string(20, 'a') + std::string(20, '7')) == "login ***");
}

TEST_CASE("secrets are masked under less usual names") {
  for (const auto& words : std::vector<Words>{{"-H", "Authorization: token s3cret"},
                                              {"WANDB.API_KEY", "s3cret"},
                                              {"-u", "me:s3cret"},
                                              {"postgres://me:a/s3cret@host/db"},
                                              {"--api-keys", "s3cret"},
                                              {"--token-value", "s3cret"},
                                              {"WANDB_API_KEY_2=s3cret"},
                                              {"db.password=a s3cret"},
                                              {"--webhook-url=https://host/s3cret"}}) {
    CHECK(encode(Header{.command = mask_secrets(words)}).find("s3cret") == std::string::npos);
  }
}

TEST_CASE("ordinary arguments are not masked") {
  const Words words{
      "--tokenizer", "bert", "--max-tokens=512",        "--use-auth-token",
      "--lr",        "1e-4", "hf_cache_for_run_12",     "data=/sets/coco-2017/train.yaml",
      "--eos_token", "</s>", "http://localhost:80/a@b", "m/snapshots/" + std::string(40, '7'),
      "--monkey",    "see"};
  CHECK(mask_secrets(words) == words);
}

TEST_CASE("only memory settings are taken from the environment") {
  CHECK(memory_settings({"HF_TOKEN=x", "MALLOC_ARENA_MAX=2", "MALLOC_ARENA_MAX_TOKEN=3",
                         "LD_PRELOAD"}) == TextMap{{"MALLOC_ARENA_MAX", "2"}});
}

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

}  // namespace lowtide
