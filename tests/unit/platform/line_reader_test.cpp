#include "platform/line_reader.h"

#include <doctest/doctest.h>

#include <utility>
#include <vector>

#include "support/native/fake_root.h"

namespace lowtide {

TEST_CASE("an overlong line is truncated, and the next one is whole") {
  const FakeRoot root;
  root.write("lines", "a\n" + std::string(100'000, 'x') + "\nb\ntorn");
  LineReader lines(File(root.path() / "lines", OpenMode::read), 100);
  std::vector<std::pair<std::string, bool>> read;
  while (const auto line = lines.next()) read.emplace_back(line->text, line->complete);
  REQUIRE(read.size() == 4);
  CHECK(read[1].first.size() < 20'000);
  CHECK(read[2] == std::pair<std::string, bool>("b", true));
  CHECK(read[3] == std::pair<std::string, bool>("torn", false));
}

}  // namespace lowtide
