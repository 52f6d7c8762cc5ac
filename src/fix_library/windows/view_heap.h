#pragma once

#include <cstddef>
#include <optional>
#include <string>
#include <vector>

#include "fix_library/segmented_heap.h"

namespace lowtide::fix_library {

struct ViewFile {
  void* file = nullptr;  // a handle; closing it deletes the file
};

/// A segment is a writable view of a temporary file, which is not charged to the commit limit. It
/// stays so: a copy-on-write view would be charged in full, and there is no fork to need one.
/// Windows gives back no part of a mapped file, so each view has a file of its own.
class ViewHeap final : public SegmentedHeap<ViewFile> {
 public:
  ViewHeap() : SegmentedHeap(smallest_page) {}

  void flush() override;
  void seal() override;

 private:
  char* segment_with_room(std::size_t size, Refusal& refusal) override;
  void on_block_freed(char* base, char* start, std::size_t size) override;
  char* add_view(std::size_t size, Refusal& refusal);
  void remove_if_unused(char* base);

  std::optional<std::vector<std::wstring>> folders_;  // found anew for each backup
  std::size_t files_made_ = 0;
};

}  // namespace lowtide::fix_library
