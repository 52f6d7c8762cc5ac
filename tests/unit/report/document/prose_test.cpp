#include "report/document/prose.h"

#include <doctest/doctest.h>

namespace lowtide {

TEST_CASE("known code is found in prose even if it contains backticks") {
  const auto spans = split_prose("Held by `a` b`.", "a` b");
  REQUIRE(spans.size() == 3);
  CHECK(spans[1].is_code);
  CHECK(spans[1].text == "a` b");
  CHECK(split_prose("An unmatched ` is text").size() == 1);
}

TEST_CASE("an excerpt is printable, and is not cut inside a character") {
  CHECK(excerpt("a\x1b", 10) == "a\\x1b");
  CHECK(excerpt("ééééé", 8) == "éé...");
}

}  // namespace lowtide
