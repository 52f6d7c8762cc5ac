#include <algorithm>
#include <array>
#include <utility>

#include "checkpoint/formats/limits.h"
#include "checkpoint/formats/zip.h"

namespace lowtide {
namespace {

constexpr int zip64_version = 45;
constexpr int first_dos_date = 0x21;  // 1980-01-01: the same state gives the same file

/// Checksums follow the data, in descriptors, so nothing is written twice.
class ZipFraming final : public Framing {
 public:
  ZipFraming(std::vector<Entry> records, std::string root) : prefix_(std::move(root) + '/') {
    entries_ = std::move(records);
    limits::entries.check_for_save(entries_.size());
    header_offsets_.reserve(entries_.size());
    for (std::size_t n = 0; n < entries_.size(); ++n) {
      Entry& record = entries_[n];
      limits::name.check_for_save(name_size(n));
      if (record.name == zip::pickle_record) limits::pickle.check_for_save(record.size);
      header_offsets_.push_back(directory_offset_);
      record.offset = directory_offset_ + std::ssize(local_header(n));
      directory_offset_ = record.offset + record.size + descriptor_size(n);
      directory_size_ += std::ssize(central_header(n, 0));
    }
    limits::directory.check_for_save(directory_size_);
    file_size_ = directory_offset_ + directory_size_ + std::ssize(end_records());
  }

  void write_after(std::span<const Crc> crcs, Writer& writer) const override {
    if (!crcs.empty()) writer.write(descriptor(crcs.size() - 1, crcs.back()));
    if (crcs.size() < entries_.size()) {
      writer.write(local_header(crcs.size()));
      return;
    }
    for (std::size_t n = 0; n < crcs.size(); ++n) writer.write(central_header(n, crcs[n]));
    writer.write(end_records());
  }

 private:
  [[nodiscard]] Bytes name_size(std::size_t n) const {
    return std::ssize(prefix_) + std::ssize(entries_[n].name);
  }
  [[nodiscard]] Bytes descriptor_size(std::size_t n) const {
    return zip::descriptor_size(header_offsets_[n], entries_[n].size);
  }
  [[nodiscard]] bool needs_zip64(std::size_t n) const {
    return std::max(header_offsets_[n], entries_[n].size) >= zip::zip64_marker;
  }

  /// The fields that both headers have, from the version needed to the name's length.
  void append_common_fields(std::string& bytes, std::size_t n, Crc crc, Bytes size) const {
    append_le<std::uint16_t>(bytes, zip64_version);
    append_le<std::uint16_t>(bytes, descriptor_size(n) > 0 ? zip::has_descriptor : 0);
    append_le<std::uint16_t>(bytes, 0);  // no compression
    append_le<std::uint16_t>(bytes, 0);  // midnight
    append_le<std::uint16_t>(bytes, first_dos_date);
    append_le<std::uint32_t>(bytes, crc);
    append_le<std::uint32_t>(bytes, needs_zip64(n) ? zip::zip64_marker : size);
    append_le<std::uint32_t>(bytes, needs_zip64(n) ? zip::zip64_marker : size);
    append_le<std::uint16_t>(bytes, name_size(n));
  }

  [[nodiscard]] std::string zip64_extra(std::size_t n, std::initializer_list<Bytes> fields) const {
    std::string extra;
    if (!needs_zip64(n)) return extra;
    append_le<std::uint16_t>(extra, zip::zip64_tag);
    append_le<std::uint16_t>(extra, fields.size() * sizeof(std::uint64_t));
    for (const Bytes field : fields) append_le<std::uint64_t>(extra, field);
    return extra;
  }

  [[nodiscard]] std::string local_header(std::size_t n) const {
    std::string extra = zip64_extra(n, {0, 0}) + "FB";  // torch's tag for padding
    const Bytes unpadded =
        header_offsets_[n] + zip::local_size + name_size(n) + std::ssize(extra) + 2;
    const auto padding = static_cast<std::size_t>(round_up(unpadded, zip::alignment) - unpadded);
    append_le<std::uint16_t>(extra, padding);
    extra.append(padding, 'Z');

    std::string bytes(zip::local_signature);
    append_common_fields(bytes, n, 0, 0);
    append_le<std::uint16_t>(bytes, extra.size());
    bytes.append(prefix_).append(entries_[n].name).append(extra);
    return bytes;
  }

  [[nodiscard]] std::string descriptor(std::size_t n, Crc crc) const {
    if (descriptor_size(n) == 0) return {};
    std::string bytes(zip::descriptor_signature);
    append_le<std::uint32_t>(bytes, crc);
    const auto append_size =
        needs_zip64(n) ? append_le<std::uint64_t, Bytes> : append_le<std::uint32_t, Bytes>;
    append_size(bytes, entries_[n].size);  // compressed
    append_size(bytes, entries_[n].size);  // uncompressed
    return bytes;
  }

  [[nodiscard]] std::string central_header(std::size_t n, Crc crc) const {
    const Bytes size = entries_[n].size;
    const std::string extra = zip64_extra(n, {size, size, header_offsets_[n]});
    std::string bytes(zip::central_signature);
    append_le<std::uint16_t>(bytes, zip64_version);
    append_common_fields(bytes, n, crc, size);
    append_le<std::uint16_t>(bytes, extra.size());
    bytes.append(10, '\0');  // comment length, disk, attributes
    append_le<std::uint32_t>(bytes, needs_zip64(n) ? zip::zip64_marker : header_offsets_[n]);
    bytes.append(prefix_).append(entries_[n].name).append(extra);
    return bytes;
  }

  [[nodiscard]] std::string end_records() const {
    std::string bytes(zip::end64_signature);
    append_le<std::uint64_t>(bytes, zip::end64_size - 12);  // the size of the rest of this record
    append_le<std::uint16_t>(bytes, zip64_version);
    append_le<std::uint16_t>(bytes, zip64_version);
    bytes.append(8, '\0');  // disks
    append_le<std::uint64_t>(bytes, entries_.size());
    append_le<std::uint64_t>(bytes, entries_.size());
    append_le<std::uint64_t>(bytes, directory_size_);
    append_le<std::uint64_t>(bytes, directory_offset_);

    bytes += zip::locator_signature;
    append_le<std::uint32_t>(bytes, 0);  // the disk that holds the zip64 end record
    append_le<std::uint64_t>(bytes, directory_offset_ + directory_size_);
    append_le<std::uint32_t>(bytes, 1);  // the number of disks

    bytes += zip::end_signature;
    bytes.append(4, '\0');  // disks
    append_le<std::uint16_t>(bytes, std::min<std::size_t>(entries_.size(), 0xffff));
    append_le<std::uint16_t>(bytes, std::min<std::size_t>(entries_.size(), 0xffff));
    append_le<std::uint32_t>(bytes, directory_size_);
    append_le<std::uint32_t>(bytes, std::min(directory_offset_, zip::zip64_marker));
    append_le<std::uint16_t>(bytes, 0);  // comment length
    return bytes;
  }

  std::string prefix_;
  std::vector<Bytes> header_offsets_;  // of the local headers
  Bytes directory_offset_ = 0;
  Bytes directory_size_ = 0;
};

class StringWriter final : public Writer {
 public:
  [[nodiscard]] Bytes position() const override { return std::ssize(bytes_); }
  std::span<std::byte> free_space() override { return std::as_writable_bytes(std::span(buffer_)); }
  void advance(Bytes size) override { bytes_.append(buffer_.begin(), buffer_.begin() + size); }
  void finish(std::string_view first_bytes) override {
    bytes_.replace(0, first_bytes.size(), first_bytes);
  }

  std::string take() { return std::exchange(bytes_, {}); }

 private:
  std::array<char, 256> buffer_{};
  std::string bytes_;
};

}  // namespace

std::unique_ptr<Framing> frame_zip(std::vector<Entry> records, std::string root) {
  return std::make_unique<ZipFraming>(std::move(records), std::move(root));
}

std::pair<std::string, std::string> torch_file_wrapper(std::string_view pickle, Bytes size) {
  const std::vector<std::pair<std::string_view, std::string_view>> small_records{
      {zip::pickle_record, pickle}, {"byteorder", "little"}, {"version", "3\n"}};
  std::vector<Entry> records;
  records.reserve(small_records.size() + 1);
  for (const auto& [name, contents] : small_records) {
    records.push_back({std::string(name), std::ssize(contents)});
  }
  records.push_back({"data/0", size});
  const ZipFraming framing(std::move(records), "archive");

  StringWriter writer;
  std::vector<Crc> crcs;
  framing.write_after(crcs, writer);
  for (const auto& [name, contents] : small_records) {
    writer.write(contents);
    crcs.push_back(crc32(contents));
    framing.write_after(crcs, writer);
  }
  std::string prefix = writer.take();
  crcs.push_back(0);
  framing.write_after(crcs, writer);
  return {std::move(prefix), writer.take()};
}

}  // namespace lowtide
