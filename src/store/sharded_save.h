#pragma once

#include <optional>

#include "formats/safetensors.h"
#include "formats/shard_index.h"
#include "store/lock.h"
#include "store/save.h"
#include "store/shard_set.h"

namespace lowtide {

/// Saves safetensors shards under new names, and commits by replacing their index.
class ShardedSave final : public Save {
 public:
  /// A tensor larger than `most_shard_bytes` gets a shard of its own.
  ShardedSave(const fs::path& index, std::vector<Entry> tensors, Metadata metadata,
              Bytes most_shard_bytes, Ticker& ticker);
  ShardedSave(const ShardedSave&) = delete;
  ShardedSave& operator=(const ShardedSave&) = delete;
  ~ShardedSave() override;

  void append(const View& piece, Element as) override { writer().append(piece, as); }
  void end_entry() override;
  Warnings commit() override;

 private:
  /// That of the current shard, which it starts if need be.
  ArchiveWriter& writer();
  void finish_shard();

  ShardSet set_;
  Metadata metadata_;
  Ticker& ticker_;
  FolderLock lock_;
  StagedFile index_file_;
  ShardIndex index_;
  Bytes total_size_ = 0;
  std::vector<std::vector<Entry>> shards_;
  std::vector<std::string> names_;
  std::size_t current_ = 0;
  std::optional<StagedFile> shard_file_;
  std::optional<ArchiveWriter> writer_;
  bool is_committed_ = false;
};

}  // namespace lowtide
