#include "checkpoint/formats/archive_writer.h"

#include <stdexcept>

namespace lowtide {

ArchiveWriter::ArchiveWriter(int fd, const fs::path& name, std::unique_ptr<Framing> framing,
                             Ticker& ticker)
    : framing_(std::move(framing)),
      ticker_(ticker),
      file_(fd, name, framing_->file_size(), ticker) {
  write_framing();
}

void ArchiveWriter::append(const View& piece, Element as) {
  // Both formats align their entries, so no element straddles two chunks.
  if (file_.position() % as.size != 0) throw std::logic_error("an entry is not aligned");
  for (std::int64_t done = 0; done < piece.count();) {
    const Bytes left = (piece.count() - done) * as.size;
    const Bytes size = std::min({left, cached_step, std::ssize(file_.room())});
    const auto packed = part_of(file_.room(), 0, size);
    if (const std::byte* const ready = piece.packed_as(as)) {
      crc_ = copy_with_crc32({ready + (done * as.size), packed.size()}, packed.data(), crc_);
    } else {
      piece.gather(done, packed, as);
      crc_ = crc32(packed, crc_);
    }
    file_.advance(size);
    ticker_.tick(size);
    done += size / as.size;
  }
}

void ArchiveWriter::end_entry() {
  const Entry& entry = entries().at(crcs_.size());
  if (file_.position() != entry.offset + entry.size) {
    throw Error(fmt::format("'{}' changed its size while it was being saved", entry.name));
  }
  crcs_.push_back(std::exchange(crc_, 0));
  write_framing();
}

void ArchiveWriter::write_framing() {
  framing_->write_after(crcs_, [this](std::string_view bytes) { file_.write(bytes); });
}

void ArchiveWriter::finish() {
  if (!has_all_entries() || file_.position() != framing_->file_size()) {
    throw std::logic_error("the file is incomplete");
  }
  file_.finish(framing_->final_head(crcs_));
}

}  // namespace lowtide
