#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "platform/file.h"

/// Operations on paths and folders. A function that takes or returns a std::error_code reports
/// failure there. The others throw SystemError, with the path in the message.
namespace lowtide {

enum class Symlinks : std::uint8_t { follow, no_follow };

FileStatus status_of(const fs::path& path, Symlinks symlinks, std::error_code& error);
std::optional<FileStatus> status_if_exists(const fs::path& path, Symlinks symlinks);

/// Whether anything has this name, even a broken symbolic link.
bool path_exists(const fs::path& path);

/// False if nothing is there. Any other failure to look is an error.
bool is_folder(const fs::path& path, Symlinks symlinks = Symlinks::follow);

/// Whether it is a folder, not a link to one, and belongs to this user. Never throws.
bool is_own_folder(const fs::path& path);

/// Whether files in `folder` take up RAM, as on tmpfs, ramfs or a RAM disk.
bool is_in_memory(const fs::path& folder);

/// Throws FormatError for a folder, a pipe or a device, and SystemError for a broken link. Other
/// failures are left to the code that opens the file.
void require_regular_file(const fs::path& path);

/// Why this process may not write to `path`, if it may not.
std::error_code check_writable(const fs::path& path);

/// Whether a file can be created in the folder `from` and renamed into `to`. Never throws.
bool can_rename_between(const fs::path& from, const fs::path& to);

fs::path absolute_path(const fs::path& path);

/// The absolute path with no "." or "..", and no separator at its end. Links stay.
fs::path normal_path(const fs::path& path);

/// A spelling of the absolute `path` with which any library can open it and the files in it.
fs::path path_for_others(const fs::path& path);

/// The same text for all the spellings that this system takes for one file name.
std::string fold_case(const std::string& name);

/// The parent folder, which is "." for a bare name.
fs::path folder_of(const fs::path& file);

/// Whether `path` is `folder` or lies below it, by their spelling alone.
bool is_within(const fs::path& path, const fs::path& folder);

/// Whether the path stands for one of the process's open files, as /dev/stdout does.
bool names_open_file(const fs::path& path);

/// The file that a write to `path` would reach. That file need not exist.
fs::path follow_links(fs::path path);

/// The names of the folder's entries, sorted.
std::vector<std::string> names_in(const fs::path& folder);

/// Creates one folder. Fails with std::errc::file_exists if anything has that name.
std::error_code make_folder(const fs::path& folder);

/// Creates `folder` and its missing parents, durably.
void make_folders(const fs::path& folder);

/// Creates a temporary folder that only this user can enter. Its path is absolute, and can be an
/// entry of a search path such as PYTHONPATH.
fs::path make_private_folder(std::string_view name_prefix);

/// Makes new files in `folder` get the group and permissions that they would get in `model`, as far
/// as the file system allows. Never throws.
void copy_folder_defaults(const fs::path& model, const fs::path& folder);

/// Renames a file or a folder, and replaces a file that is there. Object stores may refuse. Fails
/// with std::errc::device_or_resource_busy if another program keeps either in place.
std::error_code rename_path(const fs::path& from, const fs::path& to);

/// Gives the file `from` a second name. A symbolic link is not followed.
std::error_code make_hard_link(const fs::path& from, const fs::path& to);

/// Creates a symbolic link that holds `text`, to a file or a folder that need not exist.
std::error_code make_link(const fs::path& text, const fs::path& link);

/// What a symbolic link holds. Empty for anything else, or on an error.
fs::path link_text(const fs::path& link);

/// The absolute path with no symbolic link in it. Its end need not exist.
fs::path real_path(const fs::path& path);

/// Swaps two files or folders atomically. Some file systems, such as NFS, refuse.
std::error_code exchange_paths(const fs::path& first, const fs::path& second);

/// Makes the names in the folder survive a power cut.
void sync_folder(const fs::path& folder);

std::error_code try_remove_file(const fs::path& path);

/// A file that is already gone is no error.
void remove_file(const fs::path& path);

/// Never throws.
void remove_folder_if_empty(const fs::path& folder);

/// Removes as much as it can of a file or a folder, and follows no link. Never throws.
void remove_tree(const fs::path& path);

/// What no trial on one machine can show about a mounted file system. See file_system.h.
struct MountTraits {
  /// Two processes see each other's locks if they have the same scope. It has only letters and
  /// digits, and is empty for this machine's own disks.
  std::string lock_scope;
  bool do_locks_reach_all = true;  // every machine that mounts it in this way has this scope
  bool may_upload = false;  // writes may go straight to an object store, if they are in order
};

/// For a `FileStatus::device` on which `folder` lies. Never throws.
MountTraits mount_traits(const fs::path& folder, std::uint64_t device);

}  // namespace lowtide
