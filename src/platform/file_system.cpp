#include "platform/file_system.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <map>
#include <random>
#include <tuple>

#include "platform/fork.h"

namespace lowtide {
namespace {

/// Throws SystemError if a step fails in a way that says nothing about the file system.
class FileSystemTrial {
 public:
  FileSystemTrial(fs::path folder, const std::string& scope)
      : folder_(std::move(folder)), scope_(scope.empty() ? "" : scope + '-') {}
  FileSystemTrial(const FileSystemTrial&) = delete;
  FileSystemTrial& operator=(const FileSystemTrial&) = delete;
  ~FileSystemTrial() { discard(); }

  void run(FileSystem& found) {
    create();
    found.can_overwrite = succeeds(write_first_byte());
    if (!found.can_overwrite) {  // the refused write has cancelled the upload
      discard();
      // Mountpoint's folders vanish with their last file, so go on in one that has others.
      while (names_in(folder_).empty() && can_rename_between(folder_, folder_.parent_path())) {
        folder_ = folder_.parent_path();
      }
      create();
    }
    throw_on_error(file_.sync(), "cannot write", path_);
    throw_on_error(file_.close(), "cannot write", path_);
    found.can_lock = does_lock_exclude();
    const fs::path renamed = new_path();
    found.can_rename = succeeds(rename_path(path_, renamed));
    if (found.can_rename) path_ = renamed;
    sync_folder(folder_);
    found.can_remove = succeeds(try_remove_file(path_));
    path_.clear();
  }

 private:
  [[nodiscard]] fs::path new_path() const {
    return folder_ / fmt::format("{}{}{}{}", hidden_prefix, scope_, random_token(), trial_suffix);
  }

  void create() {
    const fs::path path = new_path();
    file_ = open_or_throw(path, OpenMode::create, "cannot write");
    path_ = path;
    throw_on_error(write_first_byte(), "cannot write", path_);
  }

  void discard() {
    file_ = File();
    if (!path_.empty()) std::ignore = try_remove_file(std::exchange(path_, {}));
  }

  [[nodiscard]] std::error_code write_first_byte() const {
    try {
      UncachedOutput(file_, path_, 0, WriteOrder::sequential)
          .write_unaligned(0, std::array{std::byte{'\n'}});
      return {};
    } catch (const SystemError& error) {
      return error.code();
    }
  }

  [[nodiscard]] bool does_lock_exclude() const {
    const File first(path_, OpenMode::update);
    const File second(path_, OpenMode::update);
    std::error_code ignored;
    return first && second && !first.try_lock() && first.is_at(path_, ignored) &&
           second.try_lock() == std::errc::operation_would_block;
  }

  [[nodiscard]] bool succeeds(std::error_code error) const {
    if (!is_refusal(error)) throw_on_error(error, "cannot write", path_);
    return !error;
  }

  fs::path folder_;
  std::string scope_;  // starts the file's name, as a WriterLock's scope does
  fs::path path_;
  File file_;
};

/// By device. Guarded by `fork_mutex`.
std::map<std::uint64_t, FileSystem>& tried_file_systems() {
  static auto& tried = *new std::map<std::uint64_t, FileSystem>;
  return tried;
}

}  // namespace

FileSystem known_file_system_of(const File& file) {
  std::error_code error;
  const std::uint64_t device = file.status(error).device;
  const std::scoped_lock lock(fork_mutex());
  const auto& known = tried_file_systems();
  return !error && known.contains(device) ? known.at(device) : FileSystem();
}

FileSystem file_system_of(const fs::path& folder) {
  auto& known = tried_file_systems();
  std::error_code error;
  const std::uint64_t device = status_of(folder, Symlinks::follow, error).device;
  if (error) return {.mount = {.lock_scope = random_token(), .do_locks_reach_all = false}};
  if (const std::scoped_lock lock(fork_mutex()); known.contains(device)) return known.at(device);
  const MountTraits mount = mount_traits(folder, device);
  FileSystem found;
  for (int tries_left = 5;; --tries_left) {
    found = {mount};
    try {
      FileSystemTrial(real_path(folder), mount.lock_scope).run(found);
      break;
    } catch (const SystemError& failure) {
      // Another save may take the file for a killed trial's, and remove it.
      if (!is_missing(failure.code()) || tries_left == 0) return found;
    }
  }
  const std::scoped_lock lock(fork_mutex());
  return known[device] = found;
}

bool is_refusal(std::error_code error) {
  using enum std::errc;
  constexpr std::array refusals{invalid_argument,        invalid_seek,      cross_device_link,
                                device_or_resource_busy, permission_denied, operation_not_permitted,
                                too_many_links};
  return is_unsupported(error) ||
         std::ranges::any_of(refusals, [&](std::errc refusal) { return error == refusal; });
}

std::string random_token() {
  return fmt::format("{:08x}", std::random_device()());
}

}  // namespace lowtide
