#include "checkpoint/io/file_reader.h"

#include <fmt/format.h>

#include <algorithm>
#include <memory>

#include "checkpoint/io/chunk.h"
#include "platform/folder.h"

namespace lowtide {
namespace {

File open_regular_file(const fs::path& path) {
  require_regular_file(path);
  File file(path, OpenMode::read);
  throw_on_error(file.open_error(), "cannot open", path);
  return file;
}

Bytes size_of_file(const File& file, const fs::path& path) {
  std::error_code error;
  const Bytes size = file.status(error).size;
  throw_on_error(error, "cannot open", path);
  return size;
}

Bytes read_some(const File& file, Bytes offset, std::span<std::byte> into, std::error_code& error) {
  const std::span chars(reinterpret_cast<char*>(into.data()), into.size());
  return static_cast<Bytes>(file.read_at(offset, chars, error));
}

}  // namespace

FileReader::FileReader(const fs::path& path) : FileReader(open_regular_file(path), path) {}

FileReader::FileReader(File file, fs::path name)
    : path_(std::move(name)), file_(std::move(file)), size_(size_of_file(file_, path_)) {}

std::string FileReader::read(Bytes offset, Bytes size) const {
  std::string bytes(static_cast<std::size_t>(size), '\0');
  for (Bytes done = 0; done < size; done += chunk_size) {
    const Bytes length = std::min(chunk_size, size - done);
    const bool was_cached = is_cached(offset + done, length);
    read_cached(offset + done, subspan(std::as_writable_bytes(std::span(bytes)), done, length));
    if (!was_cached) cache_.evict(offset + done, length);
  }
  return bytes;
}

void FileReader::read_cached(Bytes offset, std::span<std::byte> into) const {
  while (!into.empty()) {
    std::error_code error;
    const Bytes count = read_some(file_, offset, into, error);
    throw_on_error(error, "cannot read", path_);
    if (count == 0) {
      throw CorruptError(fmt::format("{} is cut short at byte {}", path_.string(), offset));
    }
    into = into.subspan(static_cast<std::size_t>(count));
    offset += count;
  }
}

Reader::UncachedRead FileReader::open_uncached() const {
  const auto direct = std::make_shared<File>(cache_.open_direct());
  return [this, direct](Bytes offset, Bytes size, std::span<std::byte> into) {
    Bytes done = 0;
    if (*direct) {
      std::error_code error;
      const auto whole_blocks = subspan(into, 0, round_up(size, io_alignment));
      done = std::min(size, read_some(*direct, offset, whole_blocks, error));
      // Some file systems open a file for direct I/O, and then refuse the read.
      if (error != std::errc::invalid_argument) throw_on_error(error, "cannot read", path_);
    }
    read_cached(offset + done, subspan(into, done, size - done));
    if (done < size || cache_.probes_by_reading()) cache_.evict(offset, size);
  };
}

}  // namespace lowtide
