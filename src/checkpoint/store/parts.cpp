#include "checkpoint/store/parts.h"

#include <algorithm>
#include <sstream>
#include <thread>

#include "checkpoint/formats/damage.h"
#include "checkpoint/formats/limits.h"
#include "checkpoint/formats/zip.h"
#include "checkpoint/io/file_io.h"
#include "checkpoint/store/commit/journal.h"
#include "checkpoint/store/open.h"
#include "platform/file_cache.h"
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

/// A checksum that distinguishes a part from any other, even one of the same name and size.
Crc fingerprint_of(const fs::path& part) {
  return part.filename() == metadata_part ? crc_of_contents(FileReader(part))
                                          : crc_of_directory(open_archive(part));
}

fs::path existing_part(const fs::path& head, const PartList& list, const std::string& name) {
  fs::path path = folder_of(follow_links(head)) / list.folder / name;
  if (!list.fingerprints.contains(name) || !path_exists(path)) {
    throw_damaged(head, "its part {}/{} is missing", list.folder, name);
  }
  return path;
}

constexpr std::string_view marker_name = ".lowtide.unsettled";

/// By default NFS and gcsfuse trust what they know of a folder for up to a minute.
constexpr std::chrono::seconds max_wait_for_caches{70};

/// Skips symbolic links, which lowtide never makes.
std::vector<fs::path> parts_folders_among(const fs::path& checkpoints,
                                          const std::vector<std::string>& names) {
  std::vector<fs::path> folders;
  for (const std::string& name : names) {
    if (!name.ends_with(parts_suffix)) continue;
    const fs::path path = checkpoints / name;
    if (head_of_parts(path) && is_folder(path, Symlinks::no_follow)) folders.push_back(path);
  }
  return folders;
}

/// Whether the folder's head lists it. Throws if the head cannot be read, or its commit is
/// unfinished.
bool is_listed(const fs::path& folder) {
  const auto head = head_of_parts(folder);
  if (head && !file_system_of(folder_of(folder)).mount.do_locks_reach_all) {
    for (const PendingCommit& commit :
         pending_commits(folder_of(folder), names_in(folder_of(folder)))) {
      if (commit.target.filename() == head->filename())
        throw_damaged(*head, "its commit is unfinished");
    }
  }
  if (!head || !path_exists(*head)) return false;
  const Archive archive = open_unless_newer(*head, OpenFor::verifying);
  const auto list = PartList::of(archive);
  return list && list->folder == folder.filename();
}

/// Whether the writer that the folder's marker names is dead. A marker with no name is one that a
/// live writer is just making, unless the caller's FolderLock would have kept that writer out.
bool is_marker_abandoned(const fs::path& folder, const FolderLock& lock) {
  const auto writer = read_file(folder / marker_name);
  if (writer && !writer->empty() && is_plain_file_name(*writer)) {
    return is_abandoned(folder_of(folder), *writer, folder);
  }
  return writer && (lock.excludes_all() || is_idle(folder));
}

/// Listing a folder makes a client of NFS or gcsfuse forget that a name in it was missing.
void forget_missing_names(const fs::path& path) {
  fs::path folder;
  for (const fs::path& name : path) {
    if (!is_folder(folder / name) && !folder.empty()) std::ignore = names_if_readable(folder);
    folder /= name;
  }
}

}  // namespace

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

PartsFolder::PartsFolder(const fs::path& head, ProgressMeter& progress)
    : progress_(progress), writer_(folder_of(head), head) {
  const FolderLock lock(folder_of(head), progress);  // or the new folder could pass for a leftover
  path_ = fs::path(head).replace_extension(parts_suffix);
  while (const std::error_code error = make_folder(path_)) {
    if (error != std::errc::file_exists) throw SystemError("cannot create", path_, error);
    path_ = fs::path(head).replace_extension(random_token().append(parts_suffix));
  }
  try {
    write_small_file(path_ / marker_name, token());
  } catch (const SystemError&) {
    remove_tree(path_);
    throw;
  }
}

PartsFolder::~PartsFolder() {
  try {
    remove_or_unmark_parts(path_);
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): the next save removes it
  }
}

void PartsFolder::write_metadata(std::string_view pickle) const {
  const fs::path path = path_ / metadata_part;
  File file = open_or_throw(path, OpenMode::create, "cannot write");
  write_whole_file(file, path, pickle, progress_);
  throw_on_error(file.close(), "cannot write", path);
}

std::string PartsFolder::seal(const std::vector<std::string>& names) const {
  PartList list{path_.filename().string()};
  for (const std::string& name : names) list.fingerprints[name] = fingerprint_of(path_ / name);
  sync_folder(path_);
  sync_folder(folder_of(path_));
  return list.text();
}

bool is_same_folder(const fs::path& folder, const std::string& token) {
  using std::chrono::steady_clock;
  const fs::path marker = folder / marker_name;
  const auto deadline = steady_clock::now() + max_wait_for_caches;
  while (read_file(marker) != token) {
    forget_missing_names(marker);
    if (read_file(marker) == token) break;
    const bool is_own_disk = file_system_of(nearest_existing(folder)).mount.lock_scope.empty();
    if (is_own_disk || steady_clock::now() > deadline) return false;
    std::this_thread::sleep_for(std::chrono::milliseconds(200));
  }
  return true;
}

std::unique_ptr<Framing> frame_part(std::vector<Entry> records) {
  return frame_zip(std::move(records), "archive");
}

std::unique_ptr<Save> begin_part_save(const fs::path& path, std::vector<Entry> records,
                                      ProgressMeter& progress) {
  return std::make_unique<InPlaceSave>(open_or_throw(path, OpenMode::create, "cannot write"), path,
                                       frame_part(std::move(records)), progress);
}

std::uint64_t stamp_of_parts(const fs::path& folder) {
  std::uint64_t stamp = 0;
  if (folder.empty()) return stamp;
  std::error_code ignored;
  for (fs::directory_iterator part(folder, ignored), end; part != end; part.increment(ignored)) {
    if (part->path().filename() == marker_name) continue;
    std::error_code error;
    const FileStatus status = status_of(part->path(), Symlinks::follow, error);
    if (error) continue;
    stamp += static_cast<std::uint64_t>(status.changed.time_since_epoch().count() + status.size);
  }
  return stamp;
}

std::vector<fs::path> mark_parts_of(const fs::path& head) {
  const auto status = status_if_exists(head, Symlinks::no_follow);
  if (!status || status->type == fs::file_type::symlink) return {};  // the linked head needs them
  std::vector<std::string> names;
  bool is_damaged = false;
  try {
    if (const auto list = PartList::of(open_unless_newer(head, OpenFor::verifying))) {
      names.push_back(list->folder);
    }
  } catch (const Error&) {
    names = names_in(folder_of(head));
    is_damaged = true;
  }
  std::vector<fs::path> marked;
  for (const fs::path& folder : parts_folders_among(folder_of(head), names)) {
    if (head_of_parts(folder) != head) continue;
    // A damaged head owns every folder named after it, except one that is being written.
    const bool is_marked = path_exists(folder / marker_name);
    if (is_damaged && is_marked) continue;
    // The name has no lock, and so looks like a dead writer's. The caller's FolderLock keeps other
    // writers from acting on that.
    if (!is_marked) write_small_file(folder / marker_name, new_writer_name(folder_of(head)));
    marked.push_back(folder);
  }
  return marked;
}

void remove_or_unmark_parts(const fs::path& folder) {
  if (!path_exists(folder)) return;
  const bool is_kept = is_listed(folder);
  if (!is_kept) {
    for (const std::string& name : names_in(folder)) {
      if (name != marker_name) remove_file(folder / name);
    }
  }
  remove_file(folder / marker_name);
  if (!is_kept) remove_folder_if_empty(folder);
}

void clean_up_abandoned_parts(const fs::path& checkpoints, const std::vector<std::string>& names,
                              ProgressMeter& progress) {
  for (const fs::path& folder : parts_folders_among(checkpoints, names)) {
    try {
      if (!path_exists(folder / marker_name) && !names_in(folder).empty()) continue;
      const FolderLock lock(checkpoints, progress);
      if (is_marker_abandoned(folder, lock)) {
        remove_or_unmark_parts(folder);
      } else if (lock.excludes_all() || is_idle(folder)) {
        remove_folder_if_empty(folder);
      }
    } catch (const Error&) {  // NOLINT(bugprone-empty-catch): the save itself may still work
    }
  }
}

}  // namespace lowtide
