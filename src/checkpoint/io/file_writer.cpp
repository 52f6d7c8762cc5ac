#include "checkpoint/io/file_writer.h"

namespace lowtide {

std::size_t FileWriter::current_slot() const {
  return static_cast<std::size_t>(position_ / chunk_size) % slot_count;
}

std::span<std::byte> FileWriter::buffer_at(Bytes file_offset, Bytes size) const {
  return subspan(buffer_.bytes(), file_offset % std::ssize(buffer_.bytes()), size);
}

std::span<std::byte> FileWriter::free_space() {
  return buffer_at(position_, chunk_size - (position_ % chunk_size));
}

void FileWriter::advance(Bytes size) {
  const std::size_t slot = current_slot();
  position_ += size;
  if (current_slot() == slot) return;
  writes_[slot] = std::async(std::launch::async, [this, offset = position_ - chunk_size] {
    output_.write_aligned(offset, buffer_at(offset, chunk_size));
  });
  wait_for(writes_[current_slot()]);
  progress_.advance();
}

void FileWriter::finish(std::string_view first_bytes) {
  for (auto& pending : writes_) wait_for(pending);
  const Bytes offset = round_down(position_, chunk_size);
  output_.write_unaligned(offset, buffer_at(offset, position_ - offset));
  output_.write_unaligned(0, std::as_bytes(std::span(first_bytes)));
  output_.finish();
}

void FileWriter::wait_for(std::future<void>& pending) {
  if (!pending.valid()) return;
  while (pending.wait_for(ProgressMeter::interval) != std::future_status::ready)
    progress_.advance();
  pending.get();
}

void write_whole_file(const File& file, const fs::path& name, std::string_view contents,
                      ProgressMeter& progress) {
  FileWriter writer(file, name, std::ssize(contents), progress);
  writer.write(contents);
  writer.finish({});
}

}  // namespace lowtide
