#pragma once

#include <string>
#include <vector>

#include "checkpoint/formats/archive.h"
#include "checkpoint/formats/shard_index.h"

/// Finds and opens saved files. These functions throw any kind of Error.
namespace lowtide {

/// Detects the file's format from its first bytes, and reads its header.
Archive open_archive(const fs::path& path, OpenFor purpose = OpenFor::loading);

/// As `open_archive`, but throws UnsupportedError for a checkpoint of a later format.
Archive open_unless_newer(const fs::path& path, OpenFor purpose);

/// Opens a file, the shards of an index, or the weights in a model's folder.
std::vector<Archive> open_saved(const fs::path& path);

/// Opens one of an index's shards, which must hold the tensors that the index lists for it.
Archive open_shard(const fs::path& index_path, const ShardIndex& index, const std::string& shard,
                   OpenFor purpose);

/// The path of the index that has the shards beside it. Links are followed as long as they lead to
/// an index by name: those in the Hugging Face cache lead to blobs, with no shards beside them.
fs::path resolve_index_links(const fs::path& path);

}  // namespace lowtide
