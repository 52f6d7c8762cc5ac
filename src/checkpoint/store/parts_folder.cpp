#include "checkpoint/store/parts_folder.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "checkpoint/formats/zip.h"
#include "checkpoint/store/lock.h"
#include "platform/folder.h"

namespace lowtide {
namespace {

constexpr std::string_view parts_suffix = ".parts";
constexpr std::string_view marker_name = ".lowtide.unsettled";

Fd create_file(const fs::path& path, int flags = O_EXCL) {
  Fd file(::open(path.c_str(), O_RDWR | O_CREAT | O_CLOEXEC | O_NOFOLLOW | flags, 0666));
  if (!file) throw SystemError("cannot write", path, errno);
  return file;
}

/// Links are someone else's work, and are left out.
std::vector<fs::path> parts_folders_in(const fs::path& checkpoints) {
  std::vector<fs::path> folders;
  for (const std::string& name : names_in(checkpoints)) {
    const fs::path path = checkpoints / name;
    if (head_of_parts(path) && is_folder(path, Links::left)) folders.push_back(path);
  }
  return folders;
}

/// Throws if the head is there, but does not tell.
bool is_listed(const fs::path& folder) {
  const auto head = head_of_parts(folder);
  if (!head || !is_taken(*head)) return false;
  const Archive archive = open_unless_newer(*head, Scrutiny::verifying);
  const auto list = PartList::of(archive);
  return list && list->folder == folder.filename();
}

}  // namespace

std::optional<fs::path> head_of_parts(const fs::path& folder) {
  const std::string name = folder.filename();
  if (!name.starts_with(step_prefix) || !name.ends_with(parts_suffix)) return std::nullopt;
  return with_checkpoint_suffix(folder.parent_path() / name.substr(0, name.find('.')));
}

PartsFolder::PartsFolder(const fs::path& head, Ticker& ticker) : ticker_(ticker) {
  const FolderLock lock(folder_of(head), ticker);  // or a sweep could take it for a leftover
  path_ = fs::path(head).replace_extension(parts_suffix);
  while (::mkdir(path_.c_str(), 0777) != 0) {
    if (errno != EEXIST) throw SystemError("cannot create", path_, errno);
    path_ = fs::path(head).replace_extension(random_token().append(parts_suffix));
  }
  try {
    marker_ = create_file(path_ / marker_name);
    try_lock(marker_, path_ / marker_name);
    std::string_view unwritten = token_;
    if (!write_all(marker_.get(), unwritten) || ::fsync(marker_.get()) != 0) {
      throw SystemError("cannot write in", path_, errno);
    }
  } catch (const SystemError&) {
    std::error_code left_to_a_sweep;
    fs::remove_all(path_, left_to_a_sweep);
    throw;
  }
}

PartsFolder::~PartsFolder() {
  try {
    marker_ = Fd();  // NFS cannot remove a folder with an open file
    settle_parts(path_);
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): left to a sweep
  }
}

void PartsFolder::write_metadata(std::string_view pickle) const {
  const fs::path path = path_ / metadata_part;
  const Fd file = create_file(path);
  FileWriter writer(file.get(), path, std::ssize(pickle), ticker_);
  writer.write(pickle);
  writer.finish();
}

std::string PartsFolder::seal(const std::vector<std::string>& names) const {
  PartList list{path_.filename()};
  for (const std::string& name : names) list.fingerprints[name] = fingerprint_of(path_ / name);
  sync_folder(path_);
  sync_folder(folder_of(path_));
  return list.text();
}

bool is_shared(const fs::path& folder, const std::string& token) {
  try {
    // Listing makes an NFS client forget that the name was missing a moment ago.
    std::ignore = names_in(folder_of(folder));
  } catch (const SystemError& error) {
    if (error.code() != ENOENT) throw;
  }
  return read_file(folder / marker_name) == token;
}

PartSave::PartSave(const fs::path& path, std::vector<Entry> records, Ticker& ticker)
    : InPlaceSave(create_file(path), path, frame_zip(std::move(records), "archive"), ticker) {}

std::uint64_t stamp_of_parts(const fs::path& head) {
  std::uint64_t stamp = 0;
  for (const fs::path& folder : parts_folders_in(folder_of(head))) {
    if (head_of_parts(folder) != head) continue;
    std::error_code is_gone;
    for (fs::directory_iterator part(folder, is_gone), end; part != end; part.increment(is_gone)) {
      struct stat status{};
      if (part->path().filename() == marker_name || ::stat(part->path().c_str(), &status) != 0) {
        continue;
      }
      const auto changed = (status.st_ctim.tv_sec * 1'000'000'000) + status.st_ctim.tv_nsec;
      stamp += static_cast<std::uint64_t>(changed + status.st_size);
    }
  }
  return stamp;
}

std::vector<fs::path> mark_parts_of(const fs::path& head) {
  std::vector<fs::path> marked;
  for (const fs::path& folder : parts_folders_in(folder_of(head))) {
    if (head_of_parts(folder) != head) continue;
    try {
      if (!is_listed(folder)) continue;
    } catch (const Error&) {
      // A damaged head owns whatever bears its name, but for what is being written.
      if (is_taken(folder / marker_name)) continue;
    }
    create_file(folder / marker_name, 0);
    marked.push_back(folder);
  }
  return marked;
}

void settle_parts(const fs::path& folder) {
  if (!is_taken(folder)) return;
  const bool stays = is_listed(folder);
  if (!stays) {
    for (const std::string& name : names_in(folder)) {
      if (name != marker_name) remove_file(folder / name);
    }
  }
  remove_file(folder / marker_name);
  if (!stays) ::rmdir(folder.c_str());
}

void sweep_parts(const fs::path& checkpoints, Ticker& ticker) {
  for (const fs::path& folder : parts_folders_in(checkpoints)) {
    try {
      const fs::path marker = folder / marker_name;
      if (!is_taken(marker) && !names_in(folder).empty()) continue;
      const FolderLock lock(checkpoints, ticker);
      if (!lock.is_held()) return;
      if (const Fd abandoned = lock_if_abandoned(marker)) {
        settle_parts(folder);
      } else {
        ::rmdir(folder.c_str());  // which takes only an empty one
      }
    } catch (const Error&) {  // NOLINT(bugprone-empty-catch): the save itself may still work
    }
  }
}

}  // namespace lowtide
