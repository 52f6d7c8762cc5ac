// Blocks of memory that lie in files, so that the kernel can evict them.
#pragma once

#include <cstddef>
#include <map>
#include <memory>

#include "fix_library/backing_file.h"

namespace lowtide::fix_library {

/// A new block is a shared mapping: what is written to it goes to the disk. `seal` makes every
/// block a private mapping: later writes go to RAM, and a forked child has its own copy.
/// It is not thread-safe.
class FileHeap {
 public:
  /// Page-aligned memory, or null with `refusal` set.
  [[nodiscard]] void* allocate(std::size_t size, Refusal& refusal);

  /// False if the block is not from this heap.
  bool free(void* address);

  /// Writes the new blocks out, since the kernel cannot evict a page that is dirty.
  void flush();

  void seal();
  void before_fork();
  void in_forked_child();

  /// Moves the blocks to RAM, at the same addresses, and gives their disk space back.
  void move_to_ram();

  [[nodiscard]] bool is_empty() const { return blocks_.empty(); }
  [[nodiscard]] std::size_t unsealed_bytes() const { return unsealed_bytes_; }

 private:
  /// One mapping, from which blocks are cut in order. A process may have only 65,530 mappings.
  struct Segment {
    std::shared_ptr<BackingFile> file;
    off_t offset = 0;
    std::size_t size = 0;
    std::size_t used = 0;
    std::size_t live = 0;
    bool is_shared = true;
    bool is_flushed = false;
  };
  using Segments = std::map<char*, Segment>;

  Refusal add_segment(std::size_t block_size);
  void finish_segment();
  void close_old_files();
  Segments::iterator segment_of(char* address);

  Segments segments_;                    // by address
  std::map<char*, std::size_t> blocks_;  // sizes by address
  std::shared_ptr<BackingFile> file_;    // where the next segment goes
  char* current_ = nullptr;              // the segment where the next block goes
  std::size_t unsealed_bytes_ = 0;
  std::size_t unflushed_bytes_ = 0;
  bool has_disk_failed_ = false;
};

}  // namespace lowtide::fix_library
