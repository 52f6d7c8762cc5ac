#include "checkpoint/store/part_list.h"

#include <algorithm>
#include <sstream>

#include "checkpoint/formats/damage.h"
#include "checkpoint/formats/limits.h"
#include "checkpoint/io/chunk.h"
#include "checkpoint/io/file_reader.h"
#include "checkpoint/store/checkpoint_names.h"
#include "checkpoint/store/open.h"
#include "platform/folder.h"

namespace lowtide {
namespace {

bool is_plain_file_name(const std::string& name) {
  constexpr std::size_t max_name_length = 255;
  return name.size() <= max_name_length && normalise_relative_path(name) == name &&
         name.find('/') == std::string::npos;
}

Crc crc_of_directory(const Archive& archive) {
  Crc crc = 0;
  for (const Entry& entry : archive.entries) {
    crc = combine_crcs(crc, entry.crc.value_or(0), entry.size);
  }
  return crc;
}

Crc crc_of_contents(const Reader& file) {
  Crc crc = 0;
  for (Bytes offset = 0; offset < file.size(); offset += chunk_size) {
    const Bytes size = std::min(chunk_size, file.size() - offset);
    crc = combine_crcs(crc, crc32(file.read(offset, size)), size);
  }
  return crc;
}

fs::path existing_part(const fs::path& head, const PartList& list, const std::string& name) {
  fs::path path = folder_of(follow_links(head)) / list.folder / name;
  if (!list.fingerprints.contains(name) || !path_exists(path)) {
    throw_damaged(head, "its part {}/{} is missing", list.folder, name);
  }
  return path;
}

}  // namespace

Crc fingerprint_of(const fs::path& part) {
  return part.filename() == metadata_part ? crc_of_contents(FileReader(part))
                                          : crc_of_directory(open_archive(part));
}

std::optional<PartList> PartList::of(const Archive& archive) {
  if (archive.root != head_root) return std::nullopt;
  const fs::path& path = archive.file->path();
  const auto record = std::ranges::find(archive.entries, part_list_record, &Entry::name);
  if (record == archive.entries.end()) throw_damaged(path, "its list of parts is missing");
  limits::index.check(path, record->size);
  const std::string text = archive.file->read(record->offset, record->size);

  PartList list;
  std::istringstream lines(text);
  lines >> list.folder >> std::hex;
  bool is_valid = record->crc == crc32(text) && is_plain_file_name(list.folder);
  for (std::string name; is_valid && lines >> name;) {
    is_valid = is_plain_file_name(name) && lines >> list.fingerprints[name];
    limits::entries.check(path, list.fingerprints.size());
  }
  if (!is_valid) throw_damaged(path, "its list of parts is garbled");
  return list;
}

std::string PartList::text() const {
  std::string lines = folder + '\n';
  for (const auto& [name, crc] : fingerprints) lines += fmt::format("{} {:08x}\n", name, crc);
  return lines;
}

Archive PartList::open(const fs::path& head, const std::string& name, OpenFor purpose) const {
  const fs::path path = existing_part(head, *this, name);
  try {
    Archive part = open_archive(path, purpose);
    if (crc_of_directory(part) == fingerprints.at(name)) return part;
  } catch (const FormatError&) {  // NOLINT(bugprone-empty-catch): reported as damage below
  }
  throw_damaged(path, "it is not the file that was saved with {}", head.filename().string());
}

void PartList::check_metadata(const fs::path& head) const {
  const std::string name(metadata_part);
  const fs::path path = existing_part(head, *this, name);
  if (fingerprint_of(path) != fingerprints.at(name)) throw_damaged(path, "its checksum fails");
}

}  // namespace lowtide
