#include "platform/folder.h"

#include <fmt/format.h>

#include <algorithm>

namespace lowtide {
namespace {

std::string_view describe_file_type(fs::file_type type) {
  if (type == fs::file_type::directory) return "a folder";
  if (type == fs::file_type::fifo) return "a pipe";
  return type == fs::file_type::socket ? "a socket" : "a device";
}

}  // namespace

std::optional<FileStatus> status_if_exists(const fs::path& path, Symlinks symlinks) {
  std::error_code error;
  const FileStatus status = status_of(path, symlinks, error);
  if (is_missing(error)) return std::nullopt;
  throw_on_error(error, "cannot look at", path);
  return status;
}

bool path_exists(const fs::path& path) {
  return status_if_exists(path, Symlinks::no_follow).has_value();
}

bool is_folder(const fs::path& path, Symlinks symlinks) {
  std::error_code error;
  const FileStatus status = status_of(path, symlinks, error);
  if (is_missing(error) || error == std::errc::not_a_directory) return false;
  throw_on_error(error, "cannot open", path);
  return status.type == fs::file_type::directory;
}

void require_regular_file(const fs::path& path) {
  std::error_code error;
  fs::file_type type = status_of(path, Symlinks::follow, error).type;
  if (is_missing(error) && !link_text(path).empty()) {
    throw SystemError(
        fmt::format("cannot open {}, a link to {}", path.string(), follow_links(path).string()),
        error);
  }
  if (!error && type != fs::file_type::regular) {
    if (type == fs::file_type::unknown) type = fs::status(path, error).type();
    throw FormatError(
        fmt::format("{} is {}, not a regular file", path.string(), describe_file_type(type)));
  }
}

fs::path folder_of(const fs::path& file) {
  return file.has_parent_path() ? file.parent_path() : ".";
}

bool is_within(const fs::path& path, const fs::path& folder) {
  const fs::path relative = path.lexically_relative(folder);
  return !relative.empty() && *relative.begin() != "..";
}

fs::path follow_links(fs::path path) {
  constexpr int max_links = 40;  // Linux's own limit
  for (int links = 0; links < max_links; ++links) {
    const fs::path target = link_text(path);
    if (target.empty()) return path;
    path = target.has_root_directory() ? target : path.parent_path() / target;
  }
  throw SystemError("cannot follow", path,
                    std::make_error_code(std::errc::too_many_symbolic_link_levels));
}

void make_folders(const fs::path& folder) {
  std::vector<fs::path> missing;
  for (fs::path path = folder; !path_exists(path); path = folder_of(path)) missing.push_back(path);
  std::ranges::reverse(missing);
  for (const fs::path& path : missing) {
    const std::error_code error = make_folder(path);
    if (error != std::errc::file_exists) throw_on_error(error, "cannot create", path);
    sync_folder(folder_of(path));
  }
}

void remove_file(const fs::path& path) {
  const std::error_code error = try_remove_file(path);
  if (!is_missing(error)) throw_on_error(error, "cannot remove", path);
}

void remove_tree(const fs::path& path) {
  // Not fs::remove_all, which stops at the first folder that an object store will not remove.
  std::vector<fs::path> paths{path};
  for (std::size_t n = 0; n < paths.size(); ++n) {
    try {
      const fs::path folder = paths[n];
      if (!is_folder(folder, Symlinks::no_follow)) continue;
      for (const std::string& name : names_in(folder)) paths.push_back(folder / name);
    } catch (const SystemError&) {  // NOLINT(bugprone-empty-catch): the rest can still go
    }
  }
  std::ranges::reverse(paths);
  for (const fs::path& each : paths) {
    if (try_remove_file(each)) remove_folder_if_empty(each);
  }
}

}  // namespace lowtide
