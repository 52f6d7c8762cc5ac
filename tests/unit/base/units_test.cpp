#include <doctest/doctest.h>

#include "base/error.h"
#include "base/units.h"

namespace lowtide {

TEST_CASE("sizes are parsed as people type them") {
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

TEST_CASE("durations are parsed as people type them") {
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

}  // namespace lowtide
