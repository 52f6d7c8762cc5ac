#include <doctest/doctest.h>

#include "checkpoint/formats/limits.h"
#include "checkpoint/formats/safetensors.h"
#include "checkpoint/formats/shard_index.h"
#include "checkpoint/formats/zip.h"

namespace lowtide {
namespace {

using doctest::Contains;

TEST_CASE("writers refuse more entries than readers take") {
  const auto too_many = [] { return std::vector<Entry>(limits::entries.most + 1); };
  CHECK_THROWS_WITH_AS(frame_zip(too_many(), "archive"), Contains("1,000,000 tensors"),
                       UnsupportedError);
  CHECK_THROWS_WITH_AS(frame_safetensors(too_many(), {}), Contains("1,000,000 tensors"),
                       UnsupportedError);
}

TEST_CASE("a zip file keeps to the limits on its pickle, names and directory") {
  CHECK(frame_zip({{"data.pkl", limits::pickle.most}}, "a")->file_size() > limits::pickle.most);
  CHECK_THROWS_WITH_AS(frame_zip({{"data.pkl", limits::pickle.most + 1}}, "a"),
                       Contains("not a tensor"), UnsupportedError);
  const Entry longest{std::string(limits::name.most - 2, 'x')};
  CHECK_THROWS_WITH_AS(frame_zip({longest}, "ab"), Contains("for a name"), UnsupportedError);
  CHECK_THROWS_WITH_AS(frame_zip(std::vector(1600, longest), "a"), Contains("zip directory"),
                       UnsupportedError);
}

TEST_CASE("an index is laid out as transformers does it") {
  CHECK(shard_index_text({{"b", "two"}, {"a\"", "one"}}, 8) == R"({
  "metadata": {
    "total_size": 8
  },
  "weight_map": {
    "a\"": "one",
    "b": "two"
  }
}
)");
}

}  // namespace
}  // namespace lowtide
