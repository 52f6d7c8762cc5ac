#pragma once

#include <cstddef>
#include <memory>

#include "fix_library/linux/backing_file.h"
#include "fix_library/segmented_heap.h"

namespace lowtide::fix_library {

struct PlaceInFile {
  std::shared_ptr<BackingFile> file;
  off_t offset = 0;
};

/// A new segment is a shared mapping: what is written to it goes to the disk. `seal` makes it a
/// private mapping: later writes go to RAM, and a forked child has its own copy. Blocks share
/// segments since a process may have only 65,530 mappings.
class MappedHeap final : public SegmentedHeap<PlaceInFile> {
 public:
  MappedHeap() : SegmentedHeap(page_size()) {}

  void flush() override;
  void seal() override;
  void move_to_ram() override;
  void before_fork() override;
  void in_forked_child() override;

 private:
  char* segment_with_room(std::size_t size, Refusal& refusal) override;
  void on_block_freed(char* base, char* start, std::size_t size) override;
  Refusal add_segment(std::size_t block_size);
  void finish_segment();
  void close_old_files();

  std::shared_ptr<BackingFile> file_;  // where the next segment goes
};

}  // namespace lowtide::fix_library
