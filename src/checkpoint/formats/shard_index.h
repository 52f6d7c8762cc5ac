#pragma once

#include <map>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "checkpoint/io/reader.h"

namespace lowtide {

/// Hugging Face's `NAME.safetensors.index.json`, which says which file holds each tensor.
class ShardIndex {
 public:
  /// Throws any kind of Error.
  explicit ShardIndex(const Reader& file);
  ShardIndex(const ShardIndex&) = delete;
  ShardIndex& operator=(const ShardIndex&) = delete;

  /// Relative to the index's folder, and inside it.
  [[nodiscard]] std::set<std::string> shards() const;

  [[nodiscard]] const std::vector<std::string_view>& tensors_in(const std::string& shard) const {
    return tensors_in_.at(shard);
  }
  [[nodiscard]] bool lists_elsewhere(const std::string& tensor, std::string_view shard) const;

 private:
  void add(const fs::path& path, const std::string& tensor, std::string_view shard_path);

  // Each map's string views point at the other map's keys.
  std::map<std::string, std::string_view> shard_of_;
  std::map<std::string, std::vector<std::string_view>, std::less<>> tensors_in_;
};

/// Pairs of a tensor's name and its shard's name.
using WeightMap = std::vector<std::pair<std::string_view, std::string_view>>;

/// The JSON text of an index. Throws UnsupportedError if it is too large.
std::string shard_index_text(WeightMap weight_map, Bytes total_size);

/// Normalises a path that was read from a file, and may have been written on Windows. Returns
/// nothing if the path is absolute or could lead out of its folder.
std::optional<std::string> normalise_relative_path(std::string_view path);

/// Looks only at the name. A variant's index is called `NAME.safetensors.index.fp16.json`.
bool is_shard_index(const fs::path& path);

}  // namespace lowtide
