#include "checkpoint/io/file_writer.h"

#include <fcntl.h>
#include <unistd.h>

#include <cstring>

#include "base/error.h"

namespace lowtide {

FileWriter::FileWriter(int fd, fs::path name, Bytes size, Ticker& ticker)
    : fd_(fd), name_(std::move(name)), ticker_(ticker) {
  if (size > 0 && TEMP_FAILURE_RETRY(::fallocate(fd_, 0, 0, size)) != 0) {
    const bool cannot_reserve = errno == EOPNOTSUPP || errno == ENOSYS || errno == EINVAL;
    if (!cannot_reserve) fail();
  }
  set_direct(true);
}

std::size_t FileWriter::lane() const {
  return static_cast<std::size_t>(position_ / chunk_size) % lane_count;
}

std::span<std::byte> FileWriter::room() const {
  const Bytes used = position_ % chunk_size;
  return part_of(buffer_.bytes(), position_ % std::ssize(buffer_.bytes()), chunk_size - used);
}

void FileWriter::advance(Bytes size) {
  const std::size_t filling = lane();
  position_ += size;
  if (lane() == filling) return;
  const Bytes offset = position_ - chunk_size;
  const auto chunk = part_of(buffer_.bytes(), offset % std::ssize(buffer_.bytes()), chunk_size);
  writes_[filling] = std::async(std::launch::async, [this, offset, chunk] {
    write_at(offset, chunk);
    if (!direct_) evict(offset, chunk_size);
  });
  wait_for(writes_[lane()]);
  ticker_.tick();
}

void FileWriter::write(std::string_view text) {
  while (!text.empty()) {
    const std::size_t size = std::min(text.size(), room().size());
    std::memcpy(room().data(), text.data(), size);
    text.remove_prefix(size);
    advance(static_cast<Bytes>(size));
  }
}

void FileWriter::finish(std::string_view head) {
  for (auto& pending : writes_) wait_for(pending);
  if (direct_ && !set_direct(false)) fail();  // what is left is not aligned
  const Bytes offset = round_down(position_, chunk_size);
  write_at(offset,
           part_of(buffer_.bytes(), offset % std::ssize(buffer_.bytes()), position_ - offset));
  write_at(0, std::as_bytes(std::span(head)));
  // Never retried after an error: the kernel may have dropped the data and would report success.
  if (TEMP_FAILURE_RETRY(::fsync(fd_)) != 0) fail();
  ::posix_fadvise(fd_, 0, 0, POSIX_FADV_DONTNEED);
}

void FileWriter::wait_for(std::future<void>& write) {
  if (!write.valid()) return;
  while (write.wait_for(Ticker::interval) != std::future_status::ready) ticker_.tick();
  write.get();
}

void FileWriter::write_at(Bytes offset, std::span<const std::byte> data) {
  while (!data.empty()) {
    const bool was_direct = direct_;
    const auto count = TEMP_FAILURE_RETRY(::pwrite(fd_, data.data(), data.size(), offset));
    // Some file systems accept the flag and refuse the write. A short write also ends up here.
    if (count < 0 && errno == EINVAL && was_direct && set_direct(false)) continue;
    if (count == 0) errno = ENOSPC;
    if (count <= 0) fail();
    data = data.subspan(static_cast<std::size_t>(count));
    offset += count;
  }
}

void FileWriter::evict(Bytes offset, Bytes size) const {
  constexpr unsigned write_and_wait =
      SYNC_FILE_RANGE_WAIT_BEFORE | SYNC_FILE_RANGE_WRITE | SYNC_FILE_RANGE_WAIT_AFTER;
  if (TEMP_FAILURE_RETRY(::sync_file_range(fd_, offset, size, write_and_wait)) != 0) {
    if (errno != ENOSYS || TEMP_FAILURE_RETRY(::fdatasync(fd_)) != 0) fail();
  }
  ::posix_fadvise(fd_, offset, size, POSIX_FADV_DONTNEED);
}

bool FileWriter::set_direct(bool direct) {
  if (::fcntl(fd_, F_SETFL, direct ? O_DIRECT : 0) != 0) return false;
  direct_ = direct;
  return true;
}

void FileWriter::fail() const {
  throw SystemError("cannot write", name_, errno);
}

}  // namespace lowtide
