#include "store/sharded_save.h"

#include "base/folder.h"

namespace lowtide {
namespace {

std::vector<std::vector<Entry>> into_shards(std::vector<Entry> tensors, Bytes most_bytes) {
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
  for (auto& shard : shards) sort_for_safetensors(shard);
  return shards;
}

}  // namespace

ShardedSave::ShardedSave(const fs::path& index, std::vector<Entry> tensors, Metadata metadata,
                         Bytes most_shard_bytes, Ticker& ticker)
    : set_(index),
      metadata_(std::move(metadata)),
      ticker_(ticker),
      lock_(set_.folder(), ticker),
      index_file_(index),
      shards_(into_shards(std::move(tensors), most_shard_bytes)) {
  // Without an index, what looks left over may be the only copy.
  if (lock_.is_held() && !set_.listed().empty()) set_.remove_unlisted(set_.written_by_us());
  names_ = set_.free_names(shards_.size(), lock_.is_held());
  for (std::size_t n = 0; n < shards_.size(); ++n) {
    expect(shards_[n], ticker);
    for (const Entry& tensor : shards_[n]) {
      index_.shard_of[tensor.name] = names_[n];
      total_size_ += tensor.size;
    }
  }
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
  return writer_.emplace(file.fd(), file.target(),
                         frame_safetensors(std::move(shards_[current_]), metadata_), ticker_);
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
  const std::string text = index_.text(total_size_);
  FileWriter index_writer(index_file_.fd(), set_.index(), std::ssize(text), ticker_);
  index_writer.write(text);
  index_writer.finish();

  std::set<std::string> replaced = set_.listed();
  index_file_.commit();
  is_committed_ = true;
  if (is_taken(set_.single_file())) {
    remove_file(set_.single_file());
    sync_folder(set_.folder());
  }
  try {
    if (lock_.is_held()) replaced.merge(set_.written_by_us());
    set_.remove_unlisted(std::move(replaced));
  } catch (const SystemError& error) {
    return {std::string("the save is complete, but old shards stay: ") + error.what()};
  }
  return {};
}

}  // namespace lowtide
