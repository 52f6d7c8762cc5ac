#pragma once

#include <cstddef>
#include <iterator>
#include <map>

#include "fix_library/file_heap.h"

namespace lowtide::fix_library {

/// The bookkeeping that both systems' heaps share. A segment is one mapping of a file, from which
/// blocks are cut in order; the room of a freed block is not used again. `Backing` says where on
/// the disk a segment lies.
template <typename Backing>
class SegmentedHeap : public FileHeap {
 public:
  [[nodiscard]] void* allocate(std::size_t size, Refusal& refusal) final {
    if (unflushed_bytes_ >= max_unflushed_bytes) flush();  // the earlier blocks are filled by now
    refusal = Refusal::no_disk;
    if (has_disk_failed_) return nullptr;
    size = whole_pages(size);
    char* base = segment_with_room(size, refusal);
    if (base == nullptr) return nullptr;
    Segment& segment = segments_.at(base);
    char* address = base + segment.used;
    blocks_.emplace(address, size);
    segment.used += size;
    segment.live += size;
    segment.is_flushed = false;
    unsealed_bytes_ += size;
    unflushed_bytes_ += size;
    return address;
  }

  bool free(void* address) final {
    const auto block = blocks_.extract(static_cast<char*>(address));
    if (!block) return false;
    auto& [base, segment] = *std::prev(segments_.upper_bound(block.key()));
    segment.live -= block.mapped();
    if (!segment.is_sealed) unsealed_bytes_ -= block.mapped();
    on_block_freed(base, block.key(), block.mapped());
    return true;
  }

  [[nodiscard]] bool is_empty() const final { return blocks_.empty(); }
  [[nodiscard]] std::size_t unsealed_bytes() const final { return unsealed_bytes_; }

 protected:
  struct Segment : Backing {
    std::size_t size = 0;
    std::size_t used = 0;  // by the blocks cut so far
    std::size_t live = 0;  // by those that are not freed
    bool is_sealed = false;
    bool is_flushed = false;
  };

  explicit SegmentedHeap(std::size_t page) : page_(page) {}

  [[nodiscard]] std::size_t whole_pages(std::size_t size) const {
    return (size + page_ - 1) / page_ * page_;
  }

  [[nodiscard]] bool current_has_room(std::size_t size) const {
    return current_ != nullptr && segments_.at(current_).size - segments_.at(current_).used >= size;
  }

  void mark_sealed(Segment& segment) {
    if (!segment.is_sealed) unsealed_bytes_ -= segment.live;
    segment.is_sealed = true;
  }

  std::map<char*, Segment> segments_;    // by address
  std::map<char*, std::size_t> blocks_;  // sizes by address
  char* current_ = nullptr;              // the segment that is being filled
  std::size_t unflushed_bytes_ = 0;
  bool has_disk_failed_ = false;

 private:
  /// The address of an unsealed segment with `size` unused bytes, or null with `refusal` set.
  virtual char* segment_with_room(std::size_t size, Refusal& refusal) = 0;

  /// The block at `start` has left the segment at `base`, which may now be removed.
  virtual void on_block_freed(char* base, char* start, std::size_t size) = 0;

  std::size_t page_;
  std::size_t unsealed_bytes_ = 0;
};

}  // namespace lowtide::fix_library
