#include "fix_library/linux/mapped_heap.h"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <iterator>
#include <set>

namespace lowtide::fix_library {
namespace {

constexpr std::size_t min_segment_size = 16 * mebibyte;
constexpr std::size_t max_segment_size = 1024 * mebibyte;
constexpr std::size_t max_segments = 8192;
constexpr std::size_t min_released_size = 4 * mebibyte;  // releasing may wait for the disk
constexpr std::size_t max_open_files = 8;

/// A write copies a page of a private mapping. An atomic one cannot undo another thread's write.
void copy_pages_to_ram(char* start, std::size_t size) {
  for (char* page = start; page < start + size; page += page_size()) {
    const std::atomic_ref first(*page);
    char value = first.load();
    while (!first.compare_exchange_weak(value, value)) {
    }
  }
}

}  // namespace

char* MappedHeap::segment_with_room(std::size_t size, Refusal& refusal) {
  if (!current_has_room(size)) refusal = add_segment(size);
  return current_;
}

/// A failure leaves no current segment.
Refusal MappedHeap::add_segment(std::size_t block_size) {
  finish_segment();
  if (segments_.size() >= max_segments) return Refusal::no_mapping;
  const std::size_t usual = std::clamp(unsealed_bytes() / 8, min_segment_size, max_segment_size);
  const std::size_t size = std::max(block_size, whole_pages(usual));
  // The disk also needs room for the save of these bytes, which is most often at half the
  // precision.
  const std::size_t room = size + ((unsealed_bytes() + size) / 2);
  if (!file_ || !disk_has_room(file_->descriptor(), room)) {
    Refusal refusal = Refusal::none;
    const int descriptor = open_on_local_disk(room, refusal);
    if (descriptor < 0) return refusal;
    file_ = std::make_shared<BackingFile>(descriptor);
  }
  const off_t offset = file_->extend(size);
  if (offset < 0) return Refusal::disk_full;
  void* address =
      ::mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_SHARED, file_->descriptor(), offset);
  if (address == MAP_FAILED) {
    file_->release(offset, size);
    return Refusal::no_mapping;
  }
  segments_.emplace(static_cast<char*>(address), Segment{{file_, offset}, size});
  current_ = static_cast<char*>(address);
  return Refusal::none;
}

/// Gives back the unused end of the current segment, which then takes no more blocks.
void MappedHeap::finish_segment() {
  const auto current = segments_.find(current_);
  current_ = nullptr;
  if (current == segments_.end()) return;
  auto& [address, segment] = *current;
  const std::size_t kept = segment.live == 0 ? 0 : segment.used;
  if (kept < segment.size) ::munmap(address + kept, segment.size - kept);
  segment.file->release(segment.offset + static_cast<off_t>(kept), segment.size - kept);
  segment.size = kept;
  if (kept == 0) segments_.erase(current);
}

void MappedHeap::on_block_freed(char* base, char* start, std::size_t size) {
  const Segment& segment = segments_.at(base);
  ::madvise(start, size, MADV_DONTNEED);  // for the pages that a write has copied to RAM
  if (size >= min_released_size) segment.file->release(segment.offset + (start - base), size);
  if (segment.live == 0 && base != current_) {
    ::munmap(base, segment.size);
    segment.file->release(segment.offset, segment.size);
    segments_.erase(base);
  }
}

void MappedHeap::flush() {
  unflushed_bytes_ = 0;
  if (!file_) return;
  for (auto& [address, segment] : segments_) {
    if (segment.is_sealed || segment.is_flushed) continue;
    // This only unmaps the pages, which then count as file cache and not as the job's RSS.
    ::madvise(address, segment.used, MADV_DONTNEED);
    segment.is_flushed = true;
  }
  // sync_file_range would be cheaper, but does nothing through an overlay.
  if (file_->descriptor() >= 0 && ::fdatasync(file_->descriptor()) != 0) has_disk_failed_ = true;
}

void MappedHeap::seal() {
  finish_segment();
  file_.reset();
  unflushed_bytes_ = 0;
  for (auto& [address, segment] : segments_) {
    if (!segment.is_sealed &&
        map_privately_over(address, segment.size, segment.file->descriptor(), segment.offset)) {
      mark_sealed(segment);
    }
  }
  close_old_files();
}

/// A descriptor is needed only to give back part of a file, and the job may keep many copies.
void MappedHeap::close_old_files() {
  std::set<const BackingFile*> kept;
  for (auto& [address, segment] : segments_) {
    if (!segment.is_sealed) kept.insert(segment.file.get());  // to try sealing it again
  }
  for (auto& [address, segment] : segments_) {
    if (kept.contains(segment.file.get()) || segment.file->descriptor() < 0) continue;
    if (kept.size() < max_open_files) {
      kept.insert(segment.file.get());
    } else {
      segment.file->close();
    }
  }
}

void MappedHeap::before_fork() {
  seal();
  // A block that one process frees is still in use in the other, so no part may be given back.
  for (auto& [address, segment] : segments_) segment.file->close();
}

void MappedHeap::in_forked_child() {
  // Sealing fails only at a limit on memory or mappings. A write here would reach the parent.
  for (const auto& [address, segment] : segments_) {
    if (!segment.is_sealed) ::mprotect(address, segment.size, PROT_READ);
  }
}

void MappedHeap::move_to_ram() {
  seal();
  for (const auto& [base, segment] : segments_) {
    if (!segment.is_sealed || segment.file->descriptor() < 0) continue;
    const auto end = blocks_.lower_bound(base + segment.size);
    for (auto block = blocks_.lower_bound(base); block != end; ++block) {
      copy_pages_to_ram(block->first, block->second);
    }
    segment.file->release(segment.offset, segment.size);
  }
}

}  // namespace lowtide::fix_library
