#include "checkpoint/formats/limits.h"

#include <doctest/doctest.h>

#include "checkpoint/formats/safetensors.h"
#include "checkpoint/formats/zip.h"

namespace lowtide {

TEST_CASE("writers refuse more entries than readers take") {
  const auto too_many = [] { return std::vector<Entry>(limits::entries.max + 1); };
  CHECK_THROWS_WITH_AS(frame_zip(too_many(), "archive"), doctest::Contains("1,000,000 tensors"),
                       UnsupportedError);
  CHECK_THROWS_WITH_AS(frame_safetensors(too_many(), {}), doctest::Contains("1,000,000 tensors"),
                       UnsupportedError);
}

TEST_CASE("a zip file keeps to the limits on its pickle, names and directory") {
  CHECK(frame_zip({{"data.pkl", limits::pickle.max}}, "a")->file_size() > limits::pickle.max);
  CHECK_THROWS_WITH_AS(frame_zip({{"data.pkl", limits::pickle.max + 1}}, "a"),
                       doctest::Contains("not a tensor"), UnsupportedError);
  const Entry longest{std::string(limits::name.max - 2, 'x')};
  CHECK_THROWS_WITH_AS(frame_zip({longest}, "ab"), doctest::Contains("for a name"),
                       UnsupportedError);
  CHECK_THROWS_WITH_AS(frame_zip(std::vector(1600, longest), "a"),
                       doctest::Contains("zip directory"), UnsupportedError);
}

}  // namespace lowtide
