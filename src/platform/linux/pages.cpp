#include "platform/pages.h"

#include <malloc.h>
#include <sys/mman.h>

#include "platform/linux/file_descriptor.h"

namespace lowtide {

IoBuffer::IoBuffer(Bytes size) {
  const auto length = static_cast<std::size_t>(size);
  void* start = ::mmap(nullptr, length, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (start == MAP_FAILED) throw SystemError("cannot allocate a buffer", last_error());
  // If a DataLoader forks during direct I/O, copy-on-write can hand the data to the wrong process.
  ::madvise(start, length, MADV_DONTFORK);
  ::madvise(start, length, MADV_HUGEPAGE);  // fewer pages to pin, and longer requests
  bytes_ = {static_cast<std::byte*>(start), length};
}

IoBuffer::~IoBuffer() {
  ::munmap(bytes_.data(), bytes_.size());
}

void trim_heap() {
#ifdef __GLIBC__
  ::malloc_trim(0);
#endif
}

}  // namespace lowtide
