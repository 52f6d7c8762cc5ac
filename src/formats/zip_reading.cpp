#include <algorithm>

#include "formats/little_endian.h"
#include "formats/zip.h"

namespace lowtide {
namespace {

using std::uint16_t;
using std::uint32_t;
using std::uint64_t;

constexpr Bytes longest_zip_text = 0xffff;  // of a name or a comment

/// A record as the central directory lists it.
struct Listed {
  Entry entry;
  Bytes header_offset = 0;
  unsigned flags = 0;
  unsigned method = 0;
};

struct Directory {
  Bytes offset = 0;
  Bytes size = 0;
  Bytes count = 0;
};

/// A 64-bit field, kept low enough that sums cannot overflow.
Bytes size_at(std::string_view bytes, std::size_t offset) {
  return static_cast<Bytes>(std::min(field_at<uint64_t>(bytes, offset), uint64_t{max_bytes}));
}

Directory find_directory(const InputFile& file) {
  const Bytes size = std::min(file.size(), zip::locator_size + zip::end_size + longest_zip_text);
  const std::string tail = file.text(file.size() - size, size);
  const std::size_t end = size < zip::end_size
                              ? std::string::npos
                              : tail.rfind(zip::end_signature, tail.size() - zip::end_size);
  if (end == std::string::npos) throw_damaged(file.path(), "it is cut short, or its end is lost");

  Directory directory{field_at<uint32_t>(tail, end + 16), field_at<uint32_t>(tail, end + 12),
                      field_at<uint16_t>(tail, end + 10)};
  if (end >= zip::locator_size &&
      tail.substr(end - zip::locator_size).starts_with(zip::locator_signature)) {
    const Bytes offset = size_at(tail, end - zip::locator_size + 8);
    const std::string end64 =
        offset + zip::end64_size <= file.size() ? file.text(offset, zip::end64_size) : "";
    if (!end64.starts_with(zip::end64_signature)) throw_damaged(file.path(), "its end is garbled");
    directory = {size_at(end64, 48), size_at(end64, 40), size_at(end64, 32)};
  }
  if (directory.offset + directory.size > file.size()) {
    throw_damaged(file.path(), "its directory lies past its end");
  }
  if (directory.size > most_header_bytes) {
    throw UnsupportedError(file.path().string() + " has a directory past the limit of 100 MB");
  }
  return directory;
}

/// The extra field holds, in order, only those of `fields` that were too large for their place.
void widen(std::string_view extra, std::initializer_list<Bytes*> fields) {
  while (extra.size() >= 4) {
    std::string_view values = extra.substr(4, field_at<uint16_t>(extra, 2));
    const bool is_zip64 = field_at<uint16_t>(extra, 0) == zip::zip64_tag;
    extra.remove_prefix(4 + values.size());
    for (Bytes* field : fields) {
      if (!is_zip64 || *field != zip::too_large || values.size() < 8) continue;
      *field = size_at(values, 0);
      values.remove_prefix(8);
    }
  }
}

std::vector<Listed> list_records(const InputFile& file, const Directory& directory) {
  const std::string text = file.text(directory.offset, directory.size);
  std::vector<Listed> records;
  std::string_view rest = text;
  while (std::ssize(rest) >= zip::central_size && rest.starts_with(zip::central_signature)) {
    const std::size_t name_size = field_at<uint16_t>(rest, 28);
    const std::size_t extra_size = field_at<uint16_t>(rest, 30);
    const auto length = zip::central_size + name_size + extra_size + field_at<uint16_t>(rest, 32);
    if (length > rest.size()) break;

    auto& [entry, header_offset, flags, method] = records.emplace_back();
    entry.name = rest.substr(zip::central_size, name_size);
    flags = field_at<uint16_t>(rest, 8);
    method = field_at<uint16_t>(rest, 10);
    entry.is_compressed = method != 0;
    entry.size = field_at<uint32_t>(rest, 20);
    Bytes unpacked_size = field_at<uint32_t>(rest, 24);
    header_offset = field_at<uint32_t>(rest, 42);
    widen(rest.substr(zip::central_size + name_size, extra_size),
          {&unpacked_size, &entry.size, &header_offset});
    if (!entry.is_compressed && entry.size != unpacked_size) break;
    // torch.save writes 0 when it is told to skip checksums.
    const Crc crc = field_at<uint32_t>(rest, 16);
    if (entry.size == 0 || (crc != 0 && !entry.is_compressed)) entry.crc = crc;
    rest.remove_prefix(length);
  }
  if (!rest.empty() || records.empty() || std::ssize(records) != directory.count) {
    throw_damaged(file.path(), "its directory is garbled");
  }
  std::ranges::sort(records, {}, &Listed::header_offset);
  return records;
}

/// Each local header would cost a trip to the disk. In torch's layout a record's place follows from
/// the next one's; if that were ever wrong, its checksum would tell.
bool locate_by_neighbours(std::span<Listed> records, Bytes end) {
  for (std::size_t n = records.size(); n-- > 0;) {
    auto& [entry, header_offset, flags, method] = records[n];
    const Bytes descriptor = zip::descriptor_size(header_offset, entry.size);
    entry.offset = std::exchange(end, header_offset) - descriptor - entry.size;
    const Bytes extra = entry.offset - header_offset - zip::local_size - std::ssize(entry.name);
    if (!entry.crc || (descriptor > 0) != ((flags & zip::has_descriptor) != 0) || extra < 4 ||
        entry.offset % zip::alignment != 0) {
      return false;
    }
  }
  return true;
}

void locate_by_header(const InputFile& file, Listed& record, Bytes end) {
  auto& [entry, header_offset, flags, method] = record;
  const Bytes size = zip::local_size + std::ssize(entry.name);
  const std::string header = header_offset + size <= end ? file.text(header_offset, size) : "";
  if (!header.starts_with(zip::local_signature) || !header.ends_with(entry.name) ||
      field_at<uint16_t>(header, 8) != method ||
      field_at<uint16_t>(header, 26) != entry.name.size()) {
    throw_damaged(file.path(), "the header of record '{}' is garbled", entry.name);
  }
  entry.offset = header_offset + size + field_at<uint16_t>(header, 28);
  if (entry.offset + entry.size > end) {
    throw_damaged(file.path(), "record '{}' reaches past the end of the data", entry.name);
  }
}

}  // namespace

bool looks_like_zip(std::string_view head) {
  return head.starts_with(zip::local_signature);
}

std::string first_zip_root(const InputFile& file) {
  constexpr Bytes longest_root = 256;
  if (file.size() <= zip::local_size) return {};
  const std::string name =
      file.text(zip::local_size, std::min(longest_root, file.size() - zip::local_size));
  return name.substr(0, name.find('/'));
}

void read_zip_directory(Archive& archive, Scrutiny scrutiny) {
  const InputFile& file = archive.file;
  const Directory directory = find_directory(file);
  std::vector<Listed> records = list_records(file, directory);
  if (scrutiny == Scrutiny::verifying || !locate_by_neighbours(records, directory.offset)) {
    for (Listed& record : records) locate_by_header(file, record, directory.offset);
  }

  const std::string& first = records.front().entry.name;
  archive.root = first.substr(0, first.find('/'));
  const std::string prefix = archive.root + '/';
  for (Listed& record : records) {
    Entry& entry = archive.entries.emplace_back(std::move(record.entry));
    if (entry.name.starts_with(prefix)) entry.name.erase(0, prefix.size());
    if (entry.crc) continue;
    archive.why_unchecked =
        entry.is_compressed ? "compressed records cannot be checked" : "torch.save wrote none";
  }
  if (std::ranges::find(archive.entries, "data.pkl", &Entry::name) == archive.entries.end()) {
    throw FormatError(file.path().string() + " is a zip file, but not one from torch.save");
  }
}

}  // namespace lowtide
