// The sandbox is a new root, in a mount namespace of its own. Each real file system appears in it
// as an overlay, whose upper layer is in the scratch folder. What cannot be overlaid is read-only.

#include "platform/sandbox.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <sys/xattr.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <map>

#include "base/error.h"
#include "platform/folder.h"
#include "platform/linux/children/namespaces.h"
#include "platform/linux/children/sandbox.h"
#include "platform/linux/file_descriptor.h"
#include "platform/linux/procfs.h"

namespace lowtide {
namespace {

void check_call(long result, const char* action, const fs::path& path) {
  throw_on_error(error_from(result), action, path);
}

/// Makes `copy` a folder with the mode of `original` and, where that is allowed, its owner.
void make_folder_like(const fs::path& original, const fs::path& copy) {
  struct stat status{};
  check_call(::stat(original.c_str(), &status), "cannot read", original);
  fs::create_directory(copy);
  const bool has_owner = ::chown(copy.c_str(), status.st_uid, status.st_gid) == 0;
  ::chmod(copy.c_str(), (status.st_mode & 07777U) | (has_owner ? 0U : 0700U));
}

/// The folders that a job most likely writes in.
std::vector<fs::path> usual_folders() {
  std::vector<fs::path> folders;
  for (const char* name : std::initializer_list<const char*>{
           ".", std::getenv("HOME"), std::getenv("TMPDIR"), "/tmp", "/var/tmp"}) {
    std::error_code error;
    auto folder = fs::canonical(name == nullptr ? "" : name, error);
    if (!error && fs::is_directory(folder, error)) folders.push_back(std::move(folder));
  }
  return folders;
}

/// Builds the new root in the scratch folder, which is the working directory meanwhile: mount
/// options cannot hold every path.
class RootBuilder {
 public:
  RootBuilder(const fs::path& scratch, Network network) : scratch_(scratch), network_(network) {
    for (const Mount& mount : read_mounts("/proc/self/mountinfo"))
      mounts_[mount.point] = mount.type;
    fs::current_path(scratch);
    // An overlay keeps its notes in extended attributes. Only the "trusted" ones, which need
    // privileges, can record that a folder was renamed.
    const bool is_trusted = ::setxattr(".", "trusted.lowtide", "", 0, 0) == 0;
    overlay_options_ = is_trusted ? "redirect_dir=on" : "userxattr";
    for (const char* name : {"root", "trial", "empty"}) fs::create_directory(name);
    throw_on_error(mount_overlay(scratch / "empty", "trial"), "cannot keep an overlay in",
                   scratch.parent_path());
  }

  void build(const fs::path& kept) {
    for (const auto& [point, type] : mounts_) {  // parents come before their children
      if (is_kernel_interface(point)) {
        if (point.parent_path() == "/") bind(point, inside(point));
      } else if (std::error_code unreachable; fs::exists(point, unreachable)) {
        mirror(point);
      }
    }
    bind_sockets();
    if (std::error_code ignored; fs::exists(inside(scratch_), ignored)) {
      bind_read_only("empty", inside(scratch_));  // a job that walks its folder must not go in
    }
    bind(kept, inside(kept));
  }

  /// As switch_root does. pivot_root() refuses to leave an initramfs.
  static void switch_root() {
    fs::current_path("root");
    check_call(::mount(".", "/", nullptr, MS_MOVE, nullptr), "cannot mount", "/");
    check_call(::chroot("."), "cannot change the root to", "/");
  }

 private:
  static fs::path inside(const fs::path& real) { return "root" / real.relative_path(); }

  static bool is_kernel_interface(const fs::path& point) {
    return is_within(point, "/proc") || is_within(point, "/sys") ||
           (is_within(point, "/dev") && !is_within(point, "/dev/shm"));
  }

  /// Takes the mounts below `source` along, since a user namespace refuses to leave them out.
  static void bind(const fs::path& source, const fs::path& target) {
    check_call(::mount(source.c_str(), target.c_str(), nullptr, MS_BIND | MS_REC, nullptr),
               "cannot mount", source);
  }

  static void bind_read_only(const fs::path& source, const fs::path& target) {
    bind(source, target);
    struct statvfs status{};
    check_call(::statvfs(target.c_str(), &status), "cannot read", source);
    // A user namespace refuses to drop these flags. Their ST_ and MS_ values are the same.
    // NOLINTNEXTLINE(bugprone-signed-bitwise): the C library declares them as signed
    const auto flags = status.f_flag & (ST_NOSUID | ST_NODEV | ST_NOEXEC);
    check_call(::mount(nullptr, target.c_str(), nullptr, MS_REMOUNT | MS_BIND | MS_RDONLY | flags,
                       nullptr),
               "cannot protect", source);
  }

  // NOLINTBEGIN(misc-no-recursion): as deep as the deepest mount point

  /// Shows a real file or folder in the new root. The mounts below it get their own turn.
  void mirror(const fs::path& real) {
    const auto target = inside(real);
    const auto mount = mounts_.find(real);
    if (fs::is_socket(real) && is_closed(real)) {
      bind("/dev/null", target);  // a read-only mount would still let a connection through
    } else if (!fs::is_directory(real)) {
      bind_read_only(real, target);
    } else if (real == "/dev/shm" && mount->second == "tmpfs") {
      // An overlay would move shared memory to the disk, and so change what is being measured.
      const auto size = fmt::format("size={}", fs::space(real).capacity);
      check_call(::mount("tmpfs", target.c_str(), "tmpfs", MS_NOSUID | MS_NODEV, size.c_str()),
                 "cannot mount", real);
      mirror_entries(real);
    } else if (mount_overlay(real, target)) {
      mirror_without_overlay(real);
    }
  }

  /// A user namespace refuses an overlay of a folder that has a mount below it.
  void mirror_without_overlay(const fs::path& real) {
    const auto below = mounts_.upper_bound(real);
    const bool has_mounts = below != mounts_.end() && is_within(below->first, real);
    if (!has_mounts || ::access(real.c_str(), R_OK | X_OK) != 0) {
      bind_read_only(real, inside(real));
      return;
    }
    const auto stand_in = fmt::format("folder-{}", ++layers_);
    make_folder_like(real, stand_in);
    bind(stand_in, inside(real));
    mirror_entries(real);
  }

  /// Fills the empty folder that stands for `real`.
  void mirror_entries(const fs::path& real) {
    for (const auto& name : names_in(real)) {
      const auto entry = real / name;
      std::error_code error;
      const auto status = fs::symlink_status(entry, error);
      if (error || entry == scratch_) continue;
      if (fs::is_symlink(status)) {
        fs::copy_symlink(entry, inside(entry));
        continue;
      }
      if (fs::is_directory(status)) {
        fs::create_directory(inside(entry));
      } else {
        open_or_throw(inside(entry), OpenMode::create, "cannot create");
      }
      try {
        if (!mounts_.contains(entry)) mirror(entry);
      } catch (const Error&) {
        if (fs::exists(entry, error)) throw;  // another program may just have removed it
      }
    }
  }

  // NOLINTEND(misc-no-recursion)

  std::error_code mount_overlay(const fs::path& real, const fs::path& target) {
    const fs::path upper = fmt::format("upper-{}", ++layers_);
    const auto work = fmt::format("work-{}", layers_);
    make_folder_like(real, upper);
    fs::create_directory(work);
    // In a user namespace, an overlay cannot copy up a folder of another owner or group, and so
    // cannot write anywhere below one. A folder that is already in the upper layer needs no copy.
    for (const auto& usual : usual_folders_) {
      if (usual == real || !is_within(usual, real)) continue;
      fs::path path;
      for (const auto& name : usual.lexically_relative(real)) {
        path /= name;
        make_folder_like(real / path, upper / path);
      }
    }
    const File lower(::open(real.c_str(), O_PATH | O_CLOEXEC));
    const auto options = fmt::format("lowerdir=/proc/self/fd/{},upperdir={},workdir={},{}",
                                     fd_of(lower), upper.string(), work, overlay_options_);
    return error_from(::mount("overlay", target.c_str(), "overlay", 0, options.c_str()));
  }

  /// No connection reaches a socket through an overlay, and looking up a user may need one.
  void bind_sockets() const {
    for (const auto& socket : bound_sockets()) {
      if (is_closed(socket)) continue;
      ::mount(socket.c_str(), inside(socket).c_str(), nullptr, MS_BIND, nullptr);
    }
  }

  [[nodiscard]] bool is_closed(const fs::path& socket) const {
    return network_ == Network::offline && !serves_user_lookups(socket);
  }

  fs::path scratch_;
  Network network_;
  std::vector<fs::path> usual_folders_ = usual_folders();
  std::map<fs::path, std::string> mounts_;  // the type of the topmost mount at each point
  std::string overlay_options_;
  int layers_ = 0;
};

/// An overlay's work folder has no permissions, and the job may have made such folders too.
void remove_overlay(const fs::path& folder) {  // NOLINT(misc-no-recursion)
  std::error_code ignored;
  fs::permissions(folder, fs::perms::owner_all, ignored);
  for (fs::directory_iterator entry(folder, ignored), end; entry != end; entry.increment(ignored)) {
    if (fs::is_directory(entry->symlink_status(ignored))) remove_overlay(entry->path());
  }
  fs::remove_all(folder, ignored);
}

/// Throws Error unless a child can enter a sandbox that has its scratch folder in `parent`.
void try_sandbox(const fs::path& parent, Network network) {
  if (is_in_memory(parent)) throw Error(parent.string() + " is in RAM");
  const Scratch scratch(parent);
  try_in_child([&] { enter_sandbox(scratch, "/proc", network); });  // /proc is never overlaid
}

}  // namespace

Scratch::Scratch(const fs::path& parent) {
  std::string name = parent / ".lowtide-sandbox-XXXXXX";
  if (::mkdtemp(name.data()) == nullptr) throw SystemError("cannot write in", parent, last_error());
  path_ = fs::canonical(name);
}

Scratch::~Scratch() {
  remove_overlay(path_);
}

void enter_sandbox(const Scratch& scratch, const fs::path& kept, Network network) {
  const auto working_directory = fs::current_path();
  enter_mount_namespace(network);
  RootBuilder(scratch.path(), network).build(kept);
  RootBuilder::switch_root();
  if (network == Network::offline) close_network(bound_sockets());
  fs::current_path(working_directory);
}

Sandbox Sandbox::find(const fs::path& preferred, Network network) {
  std::optional<std::string> first_reason;
  std::error_code ignored;
  for (const auto& parent : {preferred, fs::temp_directory_path(ignored), fs::path("/var/tmp")}) {
    try {
      try_sandbox(parent, network);
      return {fs::absolute(parent)};
    } catch (const Error& error) {
      first_reason = first_reason.value_or(error.what());
    }
  }
  throw Error(first_reason.value_or(""));
}

}  // namespace lowtide
