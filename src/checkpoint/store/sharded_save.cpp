#include "checkpoint/store/sharded_save.h"

#include "checkpoint/formats/limits.h"
#include "checkpoint/formats/shard_index.h"

namespace lowtide {
namespace {

/// All are framed at once, so that what cannot be stored is refused before anything is written.
std::vector<std::unique_ptr<Framing>> frame_shards(std::vector<Entry> tensors,
                                                   const Metadata& metadata, Bytes most_bytes) {
  limits::entries.check(being_saved, tensors.size());
  std::vector<std::vector<Entry>> shards;
  Bytes size = 0;
  for (Entry& tensor : tensors) {
    if (shards.empty() || (size > 0 && size + tensor.size > most_bytes)) {
      shards.emplace_back();
      size = 0;
    }
    size += tensor.size;
    shards.back().push_back(std::move(tensor));
  }
  tensors = std::vector<Entry>();
  limits::shards.check("with this max_shard_size, the state", shards.size());
  std::vector<std::unique_ptr<Framing>> framings;
  for (auto& shard : shards) {
    sort_for_safetensors(shard);
    framings.push_back(frame_safetensors(std::move(shard), metadata));
  }
  return framings;
}

}  // namespace

ShardedSave::ShardedSave(const fs::path& index, std::vector<Entry> tensors,
                         const Metadata& metadata, Bytes most_shard_bytes, Ticker& ticker)
    : set_(index),
      ticker_(ticker),
      lock_(set_.folder(), ticker),
      index_file_(index),
      shards_(frame_shards(std::move(tensors), metadata, most_shard_bytes)) {
  // Without an index, what looks left over may be the only copy.
  if (lock_.is_held() && !set_.listed().empty()) set_.remove_unlisted(set_.written_by_us());
  names_ = set_.free_names(shards_.size(), lock_.is_held());
  WeightMap weight_map;
  Bytes total_size = 0;
  for (std::size_t n = 0; n < shards_.size(); ++n) {
    expect(shards_[n]->entries(), ticker);
    for (const Entry& tensor : shards_[n]->entries()) {
      weight_map.emplace_back(tensor.name, names_[n]);
      total_size += tensor.size;
    }
  }
  index_text_ = shard_index_text(std::move(weight_map), total_size);
}

ShardedSave::~ShardedSave() {
  if (is_committed_) return;
  try {
    // It asks the index, since a commit that reported an error may have happened all the same.
    set_.remove_unlisted({names_.begin(), names_.end()});
  } catch (...) {  // NOLINT(bugprone-empty-catch): the next save removes them
  }
}

ArchiveWriter& ShardedSave::writer() {
  if (writer_) return *writer_;
  const StagedFile& file = shard_file_.emplace(set_.folder() / names_.at(current_));
  return writer_.emplace(file.fd(), file.target(), std::move(shards_[current_]), ticker_);
}

void ShardedSave::end_entry() {
  writer().end_entry();
  if (writer().has_all_entries()) finish_shard();
}

void ShardedSave::finish_shard() {
  writer().finish();
  writer_.reset();
  if (shard_file_) shard_file_->commit();
  ++current_;
}

Warnings ShardedSave::commit() {
  if (current_ != shards_.size()) throw std::logic_error("a shard is incomplete");
  FileWriter index_writer(index_file_.fd(), set_.index(), std::ssize(index_text_), ticker_);
  index_writer.write(index_text_);
  index_writer.finish();

  std::set<std::string> replaced = set_.listed();
  index_file_.commit();
  is_committed_ = true;
  set_.remove_single_file();
  try {
    if (lock_.is_held()) replaced.merge(set_.written_by_us());
    set_.remove_unlisted(std::move(replaced));
  } catch (const SystemError& error) {
    return {std::string("the save is complete, but old shards stay: ") + error.what()};
  }
  return {};
}

}  // namespace lowtide
