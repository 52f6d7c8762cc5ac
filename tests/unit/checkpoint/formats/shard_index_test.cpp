#include "checkpoint/formats/shard_index.h"

#include <doctest/doctest.h>

namespace lowtide {

TEST_CASE("an index is laid out as transformers writes it") {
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

}  // namespace lowtide
