#include "checkpoint/io/input_file.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/uio.h>
#include <unistd.h>

#include <algorithm>
#include <vector>

#include "base/error.h"
#include "checkpoint/io/io_buffer.h"
#include "platform/file_sniffing.h"

namespace lowtide {
namespace {

Bytes page_size() {
  return ::sysconf(_SC_PAGESIZE);
}

Fd open_input(const fs::path& path) {
  require_regular_file(path);
  Fd file = open_for_reading(path);
  if (!file) throw SystemError("cannot open", path, errno);
  return file;
}

}  // namespace

InputFile::InputFile(const fs::path& path) : InputFile(open_input(path), path) {}

InputFile::InputFile(Fd file, fs::path name) : path_(std::move(name)), fd_(std::move(file)) {
  struct stat status{};
  if (::fstat(fd_.get(), &status) != 0) throw SystemError("cannot open", path_, errno);
  size_ = status.st_size;
  ::posix_fadvise(fd_.get(), 0, 0, POSIX_FADV_RANDOM);  // no read-ahead into the cache
  // To those who may not write a file, the kernel reports every page as resident.
  residence_is_hidden_ = is_resident(size_ + GiB, 1);
}

std::string InputFile::text(Bytes offset, Bytes size) const {
  std::string text(static_cast<std::size_t>(size), '\0');
  for (Bytes done = 0; done < size; done += chunk_size) {
    const Bytes length = std::min(chunk_size, size - done);
    const bool was_cached = is_cached(offset + done, length);
    read_cached(offset + done, part_of(std::as_writable_bytes(std::span(text)), done, length));
    if (!was_cached) evict(offset + done, length);
  }
  return text;
}

bool InputFile::is_cached(Bytes offset, Bytes size) const {
  if (!residence_is_hidden_) return is_resident(offset, size);
  char sample = 0;
  const iovec place{&sample, 1};
  return ::preadv2(fd_.get(), &place, 1, offset + (size / 2), RWF_NOWAIT) == 1;
}

bool InputFile::is_resident(Bytes offset, Bytes size) const {
  const Bytes start = round_down(offset, page_size());
  const Bytes end = round_up(offset + size, page_size());
  const auto length = static_cast<std::size_t>(end - start);
  std::vector<unsigned char> pages(static_cast<std::size_t>((end - start) / page_size()));
  void* mapping = ::mmap(nullptr, length, PROT_NONE, MAP_SHARED, fd_.get(), start);
  if (mapping == MAP_FAILED) return false;
  const bool is_known = ::mincore(mapping, length, pages.data()) == 0;
  ::munmap(mapping, length);
  return is_known && std::ranges::all_of(pages, [](unsigned page) { return (page & 1U) != 0; });
}

void InputFile::read_cached(Bytes offset, std::span<std::byte> into) const {
  while (!into.empty()) {
    const auto count = TEMP_FAILURE_RETRY(::pread(fd_.get(), into.data(), into.size(), offset));
    if (count < 0) throw SystemError("cannot read", path_, errno);
    if (count == 0) {
      throw CorruptError(fmt::format("{} is cut short at byte {}", path_.string(), offset));
    }
    into = into.subspan(static_cast<std::size_t>(count));
    offset += count;
  }
}

Fd InputFile::open_direct() const {
  // Not by its path, which may name a newer file by now.
  const std::string link = fmt::format("/proc/self/fd/{}", fd_.get());
  return Fd(::open(link.c_str(), O_RDONLY | O_CLOEXEC | O_DIRECT));
}

void InputFile::read_uncached(const Fd& direct, Bytes offset, Bytes size,
                              std::span<std::byte> into) const {
  Bytes done = 0;
  if (direct) {
    const auto blocks = static_cast<std::size_t>(round_up(size, io_alignment));
    done = TEMP_FAILURE_RETRY(::pread(direct.get(), into.data(), blocks, offset));
    if (done < 0 && errno != EINVAL) throw SystemError("cannot read", path_, errno);
    done = std::clamp(done, Bytes{0}, size);
  }
  read_cached(offset + done, part_of(into, done, size - done));
  if (done < size || residence_is_hidden_) evict(offset, size);
}

void InputFile::evict(Bytes offset, Bytes size) const {
  const Bytes start = round_down(offset, page_size());
  ::posix_fadvise(fd_.get(), start, round_up(offset + size, page_size()) - start,
                  POSIX_FADV_DONTNEED);
}

}  // namespace lowtide
