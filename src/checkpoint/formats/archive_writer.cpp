#include "checkpoint/formats/archive_writer.h"

#include <fmt/format.h>

#include <stdexcept>

#include "base/error.h"
#include "checkpoint/io/chunk.h"

namespace lowtide {

ArchiveWriter::ArchiveWriter(std::unique_ptr<Writer> file, std::unique_ptr<Framing> framing,
                             ProgressMeter& progress)
    : framing_(std::move(framing)), progress_(progress), file_(std::move(file)) {
  framing_->write_after(crcs_, *file_);
}

void ArchiveWriter::append(const View& piece, ElementType as) {
  // Both formats align their entries, so no element straddles two chunks.
  if (file_->position() % as.size != 0) throw std::logic_error("an entry is not aligned");
  for (std::int64_t done = 0; done < piece.count();) {
    const Bytes left = (piece.count() - done) * as.size;
    const std::span<std::byte> space = file_->free_space();
    const Bytes size = std::min({left, cpu_cache_block_size, std::ssize(space)});
    const auto packed = subspan(space, 0, size);
    if (const std::byte* const source = piece.contiguous_data(as)) {
      crc_ = copy_with_crc32({source + (done * as.size), packed.size()}, packed.data(), crc_);
    } else {
      piece.gather(done, packed, as);
      crc_ = crc32(packed, crc_);
    }
    file_->advance(size);
    progress_.advance(size);
    done += size / as.size;
  }
}

void ArchiveWriter::end_entry() {
  const Entry& entry = entries().at(crcs_.size());
  if (file_->position() != entry.offset + entry.size) {
    throw Error(fmt::format("'{}' changed its size while it was being saved", entry.name));
  }
  crcs_.push_back(std::exchange(crc_, 0));
  framing_->write_after(crcs_, *file_);
}

void ArchiveWriter::finish() {
  if (!has_all_entries() || file_->position() != framing_->file_size()) {
    throw std::logic_error("the file is incomplete");
  }
  file_->finish(framing_->final_header(crcs_));
}

}  // namespace lowtide
