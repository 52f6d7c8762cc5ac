#pragma once

#include <map>
#include <set>
#include <string>

#include "base/file.h"
#include "base/units.h"

namespace lowtide {

/// Hugging Face's `NAME.safetensors.index.json`, which says which file holds each tensor.
struct ShardIndex {
  std::map<std::string, std::string> shard_of;

  /// Throws FormatError, CorruptError or SystemError.
  static ShardIndex read(const fs::path& path);

  [[nodiscard]] std::set<std::string> shards() const;
  [[nodiscard]] std::string text(Bytes total_size) const;
};

/// Goes by the name. A variant's index is called `NAME.safetensors.index.fp16.json`.
bool is_shard_index(const fs::path& path);

/// The name under which the index's shards lie beside it. A link to an index leads there; the
/// Hugging Face cache's links lead to nameless blobs, and stay.
fs::path home_of_index(const fs::path& path);

}  // namespace lowtide
