#pragma once

#include <string>
#include <vector>

#include "checkpoint/formats/archive.h"
#include "checkpoint/formats/shard_index.h"

namespace lowtide {

/// Opens a file, the shards of an index, or the weights in a model's folder.
std::vector<Archive> open_saved(const fs::path& path);

/// Opens one of an index's shards, which must hold the tensors that the index says it does.
Archive open_shard(const fs::path& index_path, const ShardIndex& index, const std::string& shard,
                   Scrutiny scrutiny);

}  // namespace lowtide
