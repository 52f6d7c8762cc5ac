#include "checkpoint/io/io_buffer.h"

#include <sys/mman.h>

#include "base/error.h"

namespace lowtide {

IoBuffer::IoBuffer(Bytes size) {
  const auto length = static_cast<std::size_t>(size);
  void* start = ::mmap(nullptr, length, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (start == MAP_FAILED) throw SystemError("cannot allocate a buffer", errno);
  // If a DataLoader forks during direct I/O, copy-on-write can hand the data to the wrong process.
  ::madvise(start, length, MADV_DONTFORK);
  ::madvise(start, length, MADV_HUGEPAGE);  // fewer pages to pin, and longer requests
  bytes_ = {static_cast<std::byte*>(start), length};
}

IoBuffer::~IoBuffer() {
  ::munmap(bytes_.data(), bytes_.size());
}

}  // namespace lowtide
