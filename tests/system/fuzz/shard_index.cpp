#include "checkpoint/formats/shard_index.h"

#include "checkpoint/io/file_io.h"
#include "target.h"

void lowtide::fuzzing::test_input(std::string_view input) {
  const ShardIndex index{FileReader(file_with(input))};
  const std::set<std::string> shards = index.shards();
  WeightMap weight_map;
  for (const std::string& shard : shards) {
    const fs::path within = (fs::path("/folder") / shard.c_str()).lexically_normal();
    require(within.native() == "/folder/" + shard);
    for (const std::string_view tensor : index.tensors_in(shard)) {
      weight_map.emplace_back(tensor, shard);
    }
  }
  require(ShardIndex(FileReader(file_with(shard_index_text(weight_map, 0)))).shards() == shards);
}
