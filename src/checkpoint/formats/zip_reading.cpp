#include <algorithm>
#include <utility>

#include "checkpoint/formats/damage.h"
#include "checkpoint/formats/limits.h"
#include "checkpoint/formats/zip.h"

namespace lowtide {
namespace {

constexpr Bytes max_zip_comment_size = 0xffff;
constexpr Bytes read_ahead_size = 64 * KiB;  // cheaper than a second disk request

/// A record as the central directory lists it.
struct DirectoryRecord {
  std::string_view name;
  Bytes size = 0;
  Bytes header_offset = 0;
  Bytes offset = 0;
  std::optional<Crc> crc;
  unsigned flags = 0;
  unsigned method = 0;

  [[nodiscard]] Bytes name_end() const {
    return header_offset + zip::local_size + std::ssize(name);
  }
};

struct ZipDirectory {
  Bytes offset = 0;
  Bytes size = 0;
  Bytes count = 0;
};

/// A 64-bit field, clamped so that sums cannot overflow.
Bytes read_size64(std::string_view bytes, std::size_t offset) {
  return static_cast<Bytes>(
      std::min(read_le<std::uint64_t>(bytes, offset), std::uint64_t{max_bytes}));
}

ZipDirectory find_directory(const Reader& file) {
  const Bytes size =
      std::min(file.size(), zip::locator_size + zip::end_size + max_zip_comment_size);
  const std::string tail = file.read(file.size() - size, size);
  const std::size_t end = size < zip::end_size
                              ? std::string::npos
                              : tail.rfind(zip::end_signature, tail.size() - zip::end_size);
  if (end == std::string::npos) throw_damaged(file.path(), "it is cut short, or its end is lost");

  ZipDirectory directory{read_le<std::uint32_t>(tail, end + 16),
                         read_le<std::uint32_t>(tail, end + 12),
                         read_le<std::uint16_t>(tail, end + 10)};
  if (end >= zip::locator_size &&
      tail.substr(end - zip::locator_size).starts_with(zip::locator_signature)) {
    const Bytes offset = read_size64(tail, end - zip::locator_size + 8);
    const std::string end64 =
        offset + zip::end64_size <= file.size() ? file.read(offset, zip::end64_size) : "";
    if (!end64.starts_with(zip::end64_signature)) throw_damaged(file.path(), "its end is garbled");
    directory = {read_size64(end64, 48), read_size64(end64, 40), read_size64(end64, 32)};
  }
  if (directory.offset + directory.size > file.size()) {
    throw_damaged(file.path(), "its directory lies past its end");
  }
  // Check this before the limits, or a damaged file would be reported as too large.
  if (directory.count == 0 || directory.count > directory.size / zip::central_size) {
    throw_damaged(file.path(), "its directory is garbled");
  }
  limits::directory.check(file.path(), directory.size);
  limits::entries.check(file.path(), directory.count);
  return directory;
}

/// The extra field holds, in order, only those of `fields` that were too large for 32 bits.
void read_zip64_fields(std::string_view extra, std::initializer_list<Bytes*> fields) {
  while (extra.size() >= 4) {
    std::string_view values = extra.substr(4, read_le<std::uint16_t>(extra, 2));
    const bool is_zip64 = read_le<std::uint16_t>(extra, 0) == zip::zip64_tag;
    extra.remove_prefix(4 + values.size());
    for (Bytes* field : fields) {
      if (!is_zip64 || *field != zip::zip64_marker || values.size() < 8) continue;
      *field = read_size64(values, 0);
      values.remove_prefix(8);
    }
  }
}

/// Parses and removes the first record of `rest`. Returns nothing if the record is garbled.
std::optional<DirectoryRecord> pop_record(std::string_view& rest) {
  if (std::ssize(rest) < zip::central_size || !rest.starts_with(zip::central_signature)) return {};
  const std::size_t name_size = read_le<std::uint16_t>(rest, 28);
  const std::size_t extra_size = read_le<std::uint16_t>(rest, 30);
  const auto length = zip::central_size + name_size + extra_size + read_le<std::uint16_t>(rest, 32);
  if (length > rest.size()) return {};

  DirectoryRecord record{.name = rest.substr(zip::central_size, name_size),
                         .size = read_le<std::uint32_t>(rest, 20),
                         .header_offset = read_le<std::uint32_t>(rest, 42),
                         .flags = read_le<std::uint16_t>(rest, 8),
                         .method = read_le<std::uint16_t>(rest, 10)};
  Bytes uncompressed_size = read_le<std::uint32_t>(rest, 24);
  read_zip64_fields(rest.substr(zip::central_size + name_size, extra_size),
                    {&uncompressed_size, &record.size, &record.header_offset});
  if (record.method == 0 && record.size != uncompressed_size) return {};
  // torch.save writes 0 when it is told to skip checksums.
  const Crc crc = read_le<std::uint32_t>(rest, 16);
  if (record.size == 0 || (crc != 0 && record.method == 0)) record.crc = crc;
  rest.remove_prefix(length);
  return record;
}

/// The result is sorted by offset.
std::vector<DirectoryRecord> list_records(const fs::path& path, std::string_view directory,
                                          Bytes count) {
  std::vector<DirectoryRecord> records;
  records.reserve(static_cast<std::size_t>(count));
  while (std::ssize(records) < count) {
    const auto record = pop_record(directory);
    if (!record) break;
    records.push_back(*record);
  }
  if (!directory.empty() || std::ssize(records) != count) {
    throw_damaged(path, "its directory is garbled");
  }
  std::ranges::sort(records, {}, &DirectoryRecord::header_offset);
  return records;
}

/// Reading each local header would cost a disk request. In torch's layout, a record's data ends
/// where the next record starts, and the checksum would reveal a wrong guess. Returns false for any
/// other layout.
bool locate_by_neighbours(std::span<DirectoryRecord> records, Bytes end) {
  for (std::size_t n = records.size(); n-- > 0;) {
    DirectoryRecord& record = records[n];
    const Bytes descriptor = zip::descriptor_size(record.header_offset, record.size);
    record.offset = std::exchange(end, record.header_offset) - descriptor - record.size;
    if (!record.crc || (descriptor > 0) != ((record.flags & zip::has_descriptor) != 0) ||
        record.offset - record.name_end() < 4 || record.offset % zip::alignment != 0) {
      return false;
    }
  }
  return true;
}

void locate_by_header(const fs::path& path, DirectoryRecord& record, std::string_view header) {
  if (std::ssize(header) != record.name_end() - record.header_offset ||
      !header.starts_with(zip::local_signature) || !header.ends_with(record.name) ||
      read_le<std::uint16_t>(header, 8) != record.method ||
      read_le<std::uint16_t>(header, 26) != record.name.size()) {
    throw_damaged(path, "the header of record '{}' is garbled", record.name);
  }
  record.offset = record.name_end() + read_le<std::uint16_t>(header, 28);
}

/// Records must not overlap, or a small file could take endlessly long to read.
void locate_by_headers(const Reader& file, std::span<DirectoryRecord> records, Bytes end) {
  std::string window;
  Bytes window_start = 0;
  for (std::size_t n = 0; n < records.size(); ++n) {
    DirectoryRecord& record = records[n];
    const Bytes next = n + 1 < records.size() ? std::min(end, records[n + 1].header_offset) : end;
    if (record.name_end() > window_start + std::ssize(window)) {
      window_start = std::min(record.header_offset, end);
      const Bytes ahead = next - window_start < read_ahead_size ? read_ahead_size : 0;
      window = file.read(window_start, std::min(record.name_end() + ahead, end) - window_start);
    }
    const auto start = std::min(record.header_offset, end) - window_start;
    locate_by_header(file.path(), record,
                     std::string_view(window).substr(static_cast<std::size_t>(start),
                                                     zip::local_size + record.name.size()));
    if (record.offset + record.size > next) {
      throw_damaged(file.path(), "record '{}' reaches into what follows it", record.name);
    }
  }
}

}  // namespace

std::string first_zip_root(const Reader& file) {
  constexpr Bytes max_root_size = 256;
  if (file.size() <= zip::local_size) return {};
  const std::string name =
      file.read(zip::local_size, std::min(max_root_size, file.size() - zip::local_size));
  return name.substr(0, name.find('/'));
}

void read_zip_directory(Archive& archive, OpenFor purpose) {
  const Reader& file = *archive.file;
  const ZipDirectory directory = find_directory(file);
  const std::string text = file.read(directory.offset, directory.size);
  std::vector<DirectoryRecord> records = list_records(file.path(), text, directory.count);
  if (purpose == OpenFor::verifying || !locate_by_neighbours(records, directory.offset)) {
    locate_by_headers(file, records, directory.offset);
  }

  const std::string_view first = records.front().name;
  archive.root = first.substr(0, first.find('/'));
  const std::string prefix = archive.root + '/';
  archive.entries.reserve(records.size());
  for (DirectoryRecord& record : records) {
    if (record.name.starts_with(prefix)) record.name.remove_prefix(prefix.size());
    archive.entries.push_back({.name = std::string(record.name),
                               .size = record.size,
                               .offset = record.offset,
                               .crc = record.crc,
                               .is_compressed = record.method != 0});
    if (record.crc) continue;
    archive.why_no_checksum =
        record.method != 0 ? "compressed records cannot be checked" : "torch.save wrote none";
  }
  const auto pickle = std::ranges::find(archive.entries, zip::pickle_record, &Entry::name);
  if (pickle == archive.entries.end()) {
    throw FormatError(file.path().string() + " is a zip file, but not one from torch.save");
  }
  limits::pickle.check(file.path(), pickle->size);
}

}  // namespace lowtide
