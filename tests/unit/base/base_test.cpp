#include <doctest/doctest.h>

#include "base/error.h"
#include "base/text.h"
#include "base/token_bucket.h"
#include "base/units.h"
#include "platform/line_reader.h"
#include "support/native/fake_root.h"

namespace lowtide {

TEST_CASE("sizes are read as people type them") {
  for (const char* text : {"28G", "28g", "28gib", "28 GiB", "28Gi", " 28 G "}) {
    CHECK(parse_size(text) == 28 * GiB);
  }
  CHECK(parse_size("28 GB") == 28'000'000'000);
  CHECK(parse_size("1.5G") == 1536 * MiB);
  CHECK(parse_size(".5m") == 512 * KiB);
  CHECK(parse_size("4096") == 4096);
  for (const char* text :
       {"", "G", "-1G", "1,5G", "1.2.3G", "28 gigs", "1e9", "1G 2M", "nan", "99999999999T"}) {
    CHECK_THROWS_AS(parse_size(text), Error);
  }
}

TEST_CASE("durations are read as people type them") {
  CHECK(parse_duration("90") == 90);
  CHECK(parse_duration("1.5H") == 5400);
  CHECK(parse_duration("1h 30m") == 5400);
  CHECK(parse_duration("10 mins") == 600);
  CHECK(parse_duration("500ms") == 0.5);
  for (const char* text : {"", "0", "-5", "soon", "1h30", "5 weeks"}) {
    CHECK_THROWS_AS(parse_duration(text), Error);
  }
}

TEST_CASE("sizes and durations are shown briefly") {
  CHECK(format_size(0) == "0 B");
  CHECK(format_size(1596981248) == "1.49 GiB");
  CHECK(format_size(-300 * MiB) == "-300 MiB");
  CHECK(format_duration(134) == "2 min 14 s");
  CHECK(format_duration(7 * 86400) == "7 d 0 h");
}

TEST_CASE("a key matches only as a whole, at the start of a line") {
  const std::string text = "SwapCached: 1 kB\nCached:   2 kB\nfile_dirty 3\nfile 4\n";
  CHECK(keyed_number(text, "Cached:") == 2048);
  CHECK(keyed_number(text, "file") == 4);
  CHECK_FALSE(keyed_number(text, "Shmem:"));
}

TEST_CASE("text cannot drive a terminal") {
  CHECK(printable("données 学習") == "données 学習");
  CHECK(printable("a\x1b[2J\nb") == R"(a\x1b[2J\nb)");
  CHECK(printable("\xc2\x9b\xff") == R"(\xc2\x9b\xff)");
  CHECK(printable("\xed\xa0\x80\xe0\x9f\xbf") == R"(\xed\xa0\x80\xe0\x9f\xbf)");
}

TEST_CASE("an overlong line is cut and the next one is whole") {
  const FakeRoot root;
  root.write("lines", "a\n" + std::string(100'000, 'x') + "\nb\ntorn");
  LineReader lines(open_for_reading(root.path() / "lines"), 100);
  std::vector<std::pair<std::string, bool>> read;
  while (const auto line = lines.next()) read.emplace_back(line->text, line->complete);
  REQUIRE(read.size() == 4);
  CHECK(read[1].first.size() < 20'000);
  CHECK(read[2] == std::pair<std::string, bool>("b", true));
  CHECK(read[3] == std::pair<std::string, bool>("torn", false));
}

TEST_CASE("a budget bounds spending, and idling does not bank more than the burst") {
  TokenBucket budget(1, 10);
  double spent = 0;
  for (; budget.allows(1, 1000); ++spent) budget.spend(1, 1000);
  CHECK(spent == 10);
  CHECK_FALSE(budget.allows(50, 1049));
  CHECK(budget.allows(50, 1050));
}

}  // namespace lowtide
