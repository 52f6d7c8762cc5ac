#include "platform/folder.h"

#include <dirent.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <memory>

#include "base/error.h"

namespace lowtide {

fs::path folder_of(const fs::path& file) {
  return file.has_parent_path() ? file.parent_path() : ".";
}

std::vector<std::string> names_in(const fs::path& folder) {
  const auto close = [](DIR* listing) { ::closedir(listing); };
  const std::unique_ptr<DIR, decltype(close)> listing(::opendir(folder.c_str()), close);
  if (!listing) throw SystemError("cannot list", folder, errno);
  std::vector<std::string> names;
  errno = 0;
  while (const dirent* entry = ::readdir(listing.get())) {
    const std::string_view name = entry->d_name;
    if (name != "." && name != "..") names.emplace_back(name);
    errno = 0;
  }
  if (errno != 0) throw SystemError("cannot list", folder, errno);
  std::ranges::sort(names);
  return names;
}

bool is_taken(const fs::path& path) {
  struct stat status{};
  if (::lstat(path.c_str(), &status) == 0) return true;
  if (errno != ENOENT) throw SystemError("cannot look at", path, errno);
  return false;
}

bool is_folder(const fs::path& path, Links links) {
  struct stat status{};
  const auto look = links == Links::followed ? ::stat : ::lstat;
  if (look(path.c_str(), &status) == 0) return S_ISDIR(status.st_mode);
  if (errno != ENOENT && errno != ENOTDIR) throw SystemError("cannot open", path, errno);
  return false;
}

fs::path follow_links(fs::path path) {
  constexpr int most_links = 40;  // the kernel's own limit
  for (int links = 0; links < most_links; ++links) {
    std::error_code error;
    const fs::path target = fs::read_symlink(path, error);
    if (error.value() == EINVAL || error.value() == ENOENT) return path;
    if (error) throw SystemError("cannot look at", path, error.value());
    path = path.parent_path() / target;
  }
  throw SystemError("cannot follow", path, ELOOP);
}

void remove_file(const fs::path& path) {
  if (::unlink(path.c_str()) != 0 && errno != ENOENT) {
    throw SystemError("cannot remove", path, errno);
  }
}

void sync_folder(const fs::path& folder) {
  const Fd handle(::open(folder.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
  if (handle && TEMP_FAILURE_RETRY(::fsync(handle.get())) == 0) return;
  // Some file systems cannot sync a folder, and a drop box cannot be opened.
  if (errno != EINVAL && errno != EACCES) throw SystemError("cannot sync", folder, errno);
}

void make_folders(const fs::path& folder) {
  std::vector<fs::path> missing;
  for (fs::path path = folder; !is_taken(path); path = folder_of(path)) missing.push_back(path);
  std::ranges::reverse(missing);
  for (const fs::path& path : missing) {
    if (::mkdir(path.c_str(), 0777) != 0 && errno != EEXIST) {
      throw SystemError("cannot create", path, errno);
    }
    sync_folder(folder_of(path));
  }
}

}  // namespace lowtide
