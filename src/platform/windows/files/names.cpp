// Renaming, linking and removing files.

#include <algorithm>
#include <cstring>
#include <tuple>

#include "platform/file_system.h"
#include "platform/folder.h"
#include "platform/windows/files/opening.h"

namespace lowtide {
namespace {

// FileDispositionInfoEx and FileRenameInfoEx, which MinGW's headers hide.
constexpr auto disposition_info_ex = static_cast<FILE_INFO_BY_HANDLE_CLASS>(21);
constexpr auto rename_info_ex = static_cast<FILE_INFO_BY_HANDLE_CLASS>(22);

/// Shorter than for a commit, since the next save tries again.
constexpr std::chrono::seconds patience_to_remove(2);

/// POSIX's rules, which leave an open file to its readers, need NTFS and a local disk.
bool lacks_posix_rules(std::error_code error) {
  return is_unsupported(error) || error.value() == ERROR_INVALID_PARAMETER;
}

File open_to_move(const fs::path& path, DWORD flags = 0) {
  return open_path(path, DELETE | FILE_READ_ATTRIBUTES, folders_too | link_itself | flags);
}

/// In one step, and never by copying.
std::error_code rename_open_file(const File& file, const fs::path& to) {
  const std::wstring name = long_path(to);
  std::vector<std::byte> request(sizeof(FILE_RENAME_INFO) + (name.size() * sizeof(wchar_t)));
  auto* info = new (request.data()) FILE_RENAME_INFO{};
  info->FileNameLength = static_cast<DWORD>(name.size() * sizeof(wchar_t));
  std::memcpy(&request[offsetof(FILE_RENAME_INFO, FileName)], name.data(), info->FileNameLength);
  const auto send = [&](FILE_INFO_BY_HANDLE_CLASS kind, DWORD flags) {
    info->Flags = flags;
    return error_from(::SetFileInformationByHandle(handle_of(file), kind, info,
                                                   static_cast<DWORD>(request.size())));
  };
  constexpr DWORD replace = FILE_RENAME_FLAG_REPLACE_IF_EXISTS;
  const std::error_code error = send(rename_info_ex, replace | FILE_RENAME_FLAG_POSIX_SEMANTICS);
  return lacks_posix_rules(error) ? send(FileRenameInfo, replace) : error;
}

/// A rename is also "denied" if the old file, or any file in a folder that moves, is open.
bool is_denied_for_now(const File& source, const fs::path& to) {
  std::error_code ignored;
  const File old = open_to_move(to);
  if (source.status(ignored).type == fs::file_type::directory) {
    return is_missing(old.open_error()) && !check_writable(folder_of(to));
  }
  if (!old) return is_in_use(old.open_error()) || old.open_error().value() == ERROR_DELETE_PENDING;
  const FileStatus status = old.status(ignored);
  return status.type == fs::file_type::regular && status.permissions == default_permissions;
}

/// The name is free at once, even if the file is open.
std::error_code unlink_open_file(const File& file, const fs::path& path) {
  constexpr DWORD at_once = FILE_DISPOSITION_FLAG_DELETE | FILE_DISPOSITION_FLAG_POSIX_SEMANTICS |
                            FILE_DISPOSITION_FLAG_IGNORE_READONLY_ATTRIBUTE;
  std::error_code error = set_information(file, disposition_info_ex, at_once);
  if (!lacks_posix_rules(error) && error.value() != ERROR_ACCESS_DENIED) return error;
  // Otherwise a removed file keeps its name until it is closed, and a mapped one cannot be removed
  // at all. Both can be renamed, and a later save clears away what has such a name.
  if (file.status(error).permissions != default_permissions) {
    std::ignore = file.set_permissions(default_permissions);
  }
  const std::string aside = std::string(hidden_prefix).append(random_token()).append(trial_suffix);
  const bool has_moved = !rename_open_file(file, folder_of(path) / aside);
  error = set_information(file, FileDispositionInfo, FILE_DISPOSITION_INFO{TRUE});
  return has_moved ? std::error_code() : error;
}

}  // namespace

std::error_code rename_path(const fs::path& from, const fs::path& to) {
  return retry_while_in_use([&] {
    // Through such a handle, NTFS has the rename on the disk before the call returns.
    const File file = open_to_move(from, FILE_FLAG_WRITE_THROUGH);
    if (!file) return file.open_error();
    const std::error_code error = rename_open_file(file, to);
    const bool is_temporary = error.value() == ERROR_ACCESS_DENIED && is_denied_for_now(file, to);
    return is_temporary ? windows_error(ERROR_SHARING_VIOLATION) : error;
  });
}

std::error_code exchange_paths(const fs::path& /*first*/, const fs::path& /*second*/) {
  return windows_error(ERROR_NOT_SUPPORTED);
}

std::error_code make_hard_link(const fs::path& from, const fs::path& to) {
  return error_from(::CreateHardLinkW(long_path(to).c_str(), long_path(from).c_str(), nullptr));
}

/// An ordinary user may not make symbolic links.
std::error_code make_link(const fs::path& /*text*/, const fs::path& /*link*/) {
  return windows_error(ERROR_NOT_SUPPORTED);
}

std::error_code try_remove_file(const fs::path& path) {
  const auto attempt = [&] {
    std::error_code error;
    if (status_of(path, Symlinks::no_follow, error).type == fs::file_type::directory) {
      return make_error_code(std::errc::is_a_directory);
    }
    const File file = open_to_move(path);
    return file ? unlink_open_file(file, path) : file.open_error();
  };
  return retry_while_in_use(attempt, patience_to_remove);
}

void remove_folder_if_empty(const fs::path& folder) {
  // RemoveDirectoryW() would also remove a junction, whatever that leads to.
  std::error_code ignored;
  if (status_of(folder, Symlinks::no_follow, ignored).type != fs::file_type::directory) return;
  ::RemoveDirectoryW(long_path(folder).c_str());
}

}  // namespace lowtide
