#include "formats/shard_index.h"

#include "target.h"

void lowtide::fuzzing::take(std::string_view input) {
  for (const std::string& shard : ShardIndex::read(file_with(input)).shards()) {
    const fs::path within = (fs::path("/folder") / shard.c_str()).lexically_normal();
    require(within.native().starts_with("/folder/"));
  }
}
