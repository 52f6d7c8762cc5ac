#pragma once

#include <optional>

#include "checkpoint/formats/safetensors.h"
#include "checkpoint/store/lock.h"
#include "checkpoint/store/save.h"
#include "checkpoint/store/shard_set.h"

namespace lowtide {

/// Saves safetensors shards under new names, and commits by replacing their index.
class ShardedSave final : public Save {
 public:
  /// A tensor larger than `most_shard_bytes` gets a shard of its own.
  ShardedSave(const fs::path& index, std::vector<Entry> tensors, const Metadata& metadata,
              Bytes most_shard_bytes, Ticker& ticker);
  ShardedSave(const ShardedSave&) = delete;
  ShardedSave& operator=(const ShardedSave&) = delete;
  ~ShardedSave() override;

  void end_entry() override;
  Warnings commit() override;

 protected:
  /// That of the current shard, which it starts if need be.
  ArchiveWriter& writer() override;

 private:
  void finish_shard();

  ShardSet set_;
  Ticker& ticker_;
  FolderLock lock_;
  StagedFile index_file_;
  std::vector<std::unique_ptr<Framing>> shards_;
  std::string index_text_;
  std::vector<std::string> names_;
  std::size_t current_ = 0;
  std::optional<StagedFile> shard_file_;
  std::optional<ArchiveWriter> writer_;
  bool is_committed_ = false;
};

}  // namespace lowtide
