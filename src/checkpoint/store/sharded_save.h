#pragma once

#include <memory>
#include <vector>

#include "checkpoint/formats/safetensors.h"
#include "checkpoint/store/save.h"

namespace lowtide {

/// Saves safetensors shards under unused names, and commits by replacing their index. A tensor
/// larger than `max_shard_size` gets a shard of its own.
std::unique_ptr<Save> begin_sharded_save(const fs::path& index, std::vector<Entry> tensors,
                                         const Metadata& metadata, Bytes max_shard_size,
                                         ProgressMeter& progress);

}  // namespace lowtide
