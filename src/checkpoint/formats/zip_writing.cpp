#include "checkpoint/formats/limits.h"
#include "checkpoint/formats/little_endian.h"
#include "checkpoint/formats/zip.h"
#include "checkpoint/io/io_buffer.h"

namespace lowtide {
namespace {

using std::uint16_t;
using std::uint32_t;
using std::uint64_t;

constexpr int zip64_version = 45;
constexpr int first_dos_date = 0x21;  // 1980-01-01: the same state gives the same file

/// Checksums follow the data, in descriptors, so nothing is written twice.
class ZipFraming final : public Framing {
 public:
  ZipFraming(std::vector<Entry> records, std::string root) : prefix_(std::move(root) + '/') {
    entries_ = std::move(records);
    limits::entries.check(being_saved, entries_.size());
    headers_.reserve(entries_.size());
    for (std::size_t n = 0; n < entries_.size(); ++n) {
      Entry& record = entries_[n];
      limits::name.check(being_saved, name_size(n));
      if (record.name == zip::pickle_record) limits::pickle.check(being_saved, record.size);
      headers_.push_back(directory_offset_);
      record.offset = directory_offset_ + std::ssize(local_header(n));
      directory_offset_ = record.offset + record.size + descriptor_size(n);
      directory_size_ += std::ssize(central_header(n, 0));
    }
    limits::directory.check(being_saved, directory_size_);
    file_size_ = directory_offset_ + directory_size_ + std::ssize(ending());
  }

  void write_after(std::span<const Crc> done, const Sink& sink) const override {
    if (!done.empty()) sink(descriptor(done.size() - 1, done.back()));
    if (done.size() < entries_.size()) {
      sink(local_header(done.size()));
      return;
    }
    for (std::size_t n = 0; n < done.size(); ++n) sink(central_header(n, done[n]));
    sink(ending());
  }

 private:
  [[nodiscard]] Bytes name_size(std::size_t n) const {
    return std::ssize(prefix_) + std::ssize(entries_[n].name);
  }
  [[nodiscard]] Bytes descriptor_size(std::size_t n) const {
    return zip::descriptor_size(headers_[n], entries_[n].size);
  }
  [[nodiscard]] bool is_far(std::size_t n) const {
    return std::max(headers_[n], entries_[n].size) >= zip::too_large;
  }

  /// The fields that both headers have, from the version needed to the name's length.
  void put_shared(std::string& bytes, std::size_t n, Crc crc, Bytes size) const {
    put<uint16_t>(bytes, zip64_version);
    put<uint16_t>(bytes, descriptor_size(n) > 0 ? zip::has_descriptor : 0);
    put<uint16_t>(bytes, 0);  // stored
    put<uint16_t>(bytes, 0);  // midnight
    put<uint16_t>(bytes, first_dos_date);
    put<uint32_t>(bytes, crc);
    put<uint32_t>(bytes, is_far(n) ? zip::too_large : size);
    put<uint32_t>(bytes, is_far(n) ? zip::too_large : size);
    put<uint16_t>(bytes, name_size(n));
  }

  [[nodiscard]] std::string zip64_extra(std::size_t n, std::initializer_list<Bytes> fields) const {
    std::string extra;
    if (!is_far(n)) return extra;
    put<uint16_t>(extra, zip::zip64_tag);
    put<uint16_t>(extra, fields.size() * sizeof(uint64_t));
    for (const Bytes field : fields) put<uint64_t>(extra, field);
    return extra;
  }

  [[nodiscard]] std::string local_header(std::size_t n) const {
    std::string extra = zip64_extra(n, {0, 0}) + "FB";  // torch's tag for padding
    const Bytes unpadded = headers_[n] + zip::local_size + name_size(n) + std::ssize(extra) + 2;
    const auto padding = static_cast<std::size_t>(round_up(unpadded, zip::alignment) - unpadded);
    put<uint16_t>(extra, padding);
    extra.append(padding, 'Z');

    std::string bytes(zip::local_signature);
    put_shared(bytes, n, 0, 0);
    put<uint16_t>(bytes, extra.size());
    bytes.append(prefix_).append(entries_[n].name).append(extra);
    return bytes;
  }

  [[nodiscard]] std::string descriptor(std::size_t n, Crc crc) const {
    if (descriptor_size(n) == 0) return {};
    std::string bytes(zip::descriptor_signature);
    put<uint32_t>(bytes, crc);
    const auto put_size = is_far(n) ? put<uint64_t, Bytes> : put<uint32_t, Bytes>;
    put_size(bytes, entries_[n].size);  // packed,
    put_size(bytes, entries_[n].size);  // and unpacked
    return bytes;
  }

  [[nodiscard]] std::string central_header(std::size_t n, Crc crc) const {
    const Bytes size = entries_[n].size;
    const std::string extra = zip64_extra(n, {size, size, headers_[n]});
    std::string bytes(zip::central_signature);
    put<uint16_t>(bytes, zip64_version);
    put_shared(bytes, n, crc, size);
    put<uint16_t>(bytes, extra.size());
    bytes.append(10, '\0');  // comment length, disk, attributes
    put<uint32_t>(bytes, is_far(n) ? zip::too_large : headers_[n]);
    bytes.append(prefix_).append(entries_[n].name).append(extra);
    return bytes;
  }

  [[nodiscard]] std::string ending() const {
    std::string bytes(zip::end64_signature);
    put<uint64_t>(bytes, zip::end64_size - 12);  // what follows this field
    put<uint16_t>(bytes, zip64_version);
    put<uint16_t>(bytes, zip64_version);
    bytes.append(8, '\0');  // disks
    put<uint64_t>(bytes, entries_.size());
    put<uint64_t>(bytes, entries_.size());
    put<uint64_t>(bytes, directory_size_);
    put<uint64_t>(bytes, directory_offset_);

    bytes += zip::locator_signature;
    put<uint32_t>(bytes, 0);  // on the first disk,
    put<uint64_t>(bytes, directory_offset_ + directory_size_);
    put<uint32_t>(bytes, 1);  // of one

    bytes += zip::end_signature;
    bytes.append(4, '\0');  // disks
    put<uint16_t>(bytes, std::min<std::size_t>(entries_.size(), 0xffff));
    put<uint16_t>(bytes, std::min<std::size_t>(entries_.size(), 0xffff));
    put<uint32_t>(bytes, directory_size_);
    put<uint32_t>(bytes, std::min(directory_offset_, zip::too_large));
    put<uint16_t>(bytes, 0);  // comment length
    return bytes;
  }

  std::string prefix_;
  std::vector<Bytes> headers_;  // where each local header starts
  Bytes directory_offset_ = 0;
  Bytes directory_size_ = 0;
};

}  // namespace

std::unique_ptr<Framing> frame_zip(std::vector<Entry> records, std::string root) {
  return std::make_unique<ZipFraming>(std::move(records), std::move(root));
}

}  // namespace lowtide
