#pragma once

#include <set>
#include <string>
#include <vector>

#include "platform/file.h"

namespace lowtide {

/// The files that belong to one `NAME.safetensors.index.json`.
class ShardSet {
 public:
  explicit ShardSet(const fs::path& index);

  [[nodiscard]] const fs::path& index() const { return index_; }
  [[nodiscard]] const fs::path& folder() const { return folder_; }

  /// Removes `NAME.safetensors`, which transformers would load instead of the index.
  void remove_single_file() const;

  /// Names for `count` shards that nothing in the folder has: the usual ones if they are free.
  /// Unless the writer `is_alone`, they have a random token in them.
  [[nodiscard]] std::vector<std::string> free_names(std::size_t count, bool is_alone) const;

  /// The shards that the index names now; none if it is missing or damaged.
  [[nodiscard]] std::set<std::string> listed() const;

  /// Shards that lowtide wrote for this index, whether it ever named them or not.
  [[nodiscard]] std::set<std::string> written_by_us() const;

  /// Removes those of `shards` that are named like ours and that no index in the folder lists.
  void remove_unlisted(std::set<std::string> shards) const;

 private:
  [[nodiscard]] bool is_shard_name(const std::string& name) const;

  fs::path index_;
  fs::path folder_;
  std::string stem_;
  std::string shard_stem_;  // the same, as far as an index can hold it
};

/// Whether it is named as one of several shards.
bool is_one_of_several(const std::string& name);

}  // namespace lowtide
