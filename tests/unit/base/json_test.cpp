#include <doctest/doctest.h>

#include <fmt/ranges.h>

#include "base/json.h"

namespace lowtide {

TEST_CASE("each JSON item comes with the keys that lead to it") {
  std::string seen;
  CHECK_FALSE(parse_json(R"({"a":{"b":[7,-1.5]},"c":"x"})", [&](const JsonItem& item) {
    seen += fmt::format("{}={}{} ", fmt::join(item.keys, "/"), item.text, item.count);
  }));
  CHECK(seen == "=0 a=0 a/b=0 a/b/=7 a/b/=-1.50 a/b=0 a=0 c=x0 =0 ");
}

TEST_CASE("a JSON syntax error is reported by its position") {
  CHECK(parse_json("[1,x]", [](const JsonItem&) {}) == 4);
  CHECK(parse_json("[1,", [](const JsonItem&) {}) == 4);
}

TEST_CASE("a JSON key is checked even if no value follows it") {
  std::string seen;
  CHECK(parse_json(
      R"({"a":1,"b":)", [](const JsonItem&) {}, [&](std::string_view key) { seen += key; }));
  CHECK(seen == "ab");
}

TEST_CASE("bytes that are not UTF-8 are refused or replaced in a JSON string") {
  CHECK(json_string("é\"\n") == R"("é\"\n")");
  CHECK_THROWS(json_string("\xff"));
  CHECK(lossy_json_string("a\xff") == "\"a\ufffd\"");
}

}  // namespace lowtide
