#include <doctest/doctest.h>

#include "base/text.h"

namespace lowtide {

TEST_CASE("a key matches only as a whole, at the start of a line") {
  const std::string text = "SwapCached: 1 kB\nCached:   2 kB\nfile_dirty 3\nfile 4\n";
  CHECK(keyed_number(text, "Cached:") == 2048);
  CHECK(keyed_number(text, "file") == 4);
  CHECK_FALSE(keyed_number(text, "Shmem:"));
}

TEST_CASE("text cannot control a terminal") {
  CHECK(printable("données 学習") == "données 学習");
  CHECK(printable("a\x1b[2J\nb") == R"(a\x1b[2J\nb)");
  CHECK(printable("\xc2\x9b\xff") == R"(\xc2\x9b\xff)");
  CHECK(printable("\xed\xa0\x80\xe0\x9f\xbf") == R"(\xed\xa0\x80\xe0\x9f\xbf)");
}

TEST_CASE("partial, overlong and text-reversing characters are escaped") {
  CHECK(printable("a\xe5\xad") == R"(a\xe5\xad)");
  CHECK(printable("\xc0\xaf\xf4\x90\x80\x80") == R"(\xc0\xaf\xf4\x90\x80\x80)");
  CHECK(printable("\xe2\x80\xa8😀") == R"(\xe2\x80\xa8😀)");
}

TEST_CASE("UTF-16 is converted only if it has a byte order mark") {
  using namespace std::string_literals;
  CHECK(to_utf8("\xff\xfe{\0\xe9\0\x3d\xd8\x00\xde"s) == "{é😀");
  CHECK(to_utf8("\xfe\xff\0{\0\xe9\xd8\x3d\xde\x00"s) == "{é😀");
  CHECK(to_utf8("{\0"s) == "{\0"s);
  CHECK_FALSE(to_utf8("\xff\xfe{\0\x3d\xd8"s));
  CHECK_FALSE(to_utf8("\xff\xfe\x00\xde{\0"s));

  std::string utf16 = "\xff\xfe{\0"s;
  std::string utf8 = "{";
  for (int count = 0; count < 5000; ++count) {
    utf16 += "\x3d\xd8\x00\xde"s;
    utf8 += "😀";
  }
  CHECK(to_utf8(utf16) == utf8);
}

}  // namespace lowtide
