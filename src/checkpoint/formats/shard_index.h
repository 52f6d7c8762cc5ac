#pragma once

#include <map>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "base/units.h"
#include "platform/file.h"

namespace lowtide {

/// Hugging Face's `NAME.safetensors.index.json`, which says which file holds each tensor.
class ShardIndex {
 public:
  /// Throws any kind of Error.
  explicit ShardIndex(const fs::path& path);
  ShardIndex(const ShardIndex&) = delete;
  ShardIndex& operator=(const ShardIndex&) = delete;

  /// Relative to the index's folder, and inside it.
  [[nodiscard]] std::set<std::string> shards() const;

  [[nodiscard]] const std::vector<std::string_view>& tensors_in(const std::string& shard) const {
    return tensors_in_.at(shard);
  }
  [[nodiscard]] bool lists_elsewhere(const std::string& tensor, std::string_view shard) const;

 private:
  void add(const fs::path& path, const std::string& tensor, std::string_view written_shard);

  // The views are of each other's keys.
  std::map<std::string, std::string_view> shard_of_;
  std::map<std::string, std::vector<std::string_view>, std::less<>> tensors_in_;
};

/// Each tensor's name, and its shard's.
using WeightMap = std::vector<std::pair<std::string_view, std::string_view>>;

/// Throws UnsupportedError.
std::string shard_index_text(WeightMap weight_map, Bytes total_size);

/// A path from a file, which may have been written on Windows, in its plainest form. Nothing unless
/// it names something inside the folder that it starts from.
std::optional<std::string> path_inside(std::string_view written);

/// Goes by the name. A variant's index is called `NAME.safetensors.index.fp16.json`.
bool is_shard_index(const fs::path& path);

/// The name under which the index's shards lie beside it. A link to an index leads there; the
/// Hugging Face cache's links lead to nameless blobs, and stay.
fs::path home_of_index(const fs::path& path);

}  // namespace lowtide
