#include "checkpoint/store/staged_folder.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <linux/limits.h>
#include <sys/stat.h>
#include <sys/xattr.h>
#include <unistd.h>

#include "base/error.h"
#include "checkpoint/store/folder_merge.h"
#include "platform/folder.h"

namespace lowtide {
namespace {

constexpr std::string_view workshop_prefix = ".lowtide-";
constexpr std::string_view workshop_suffix = ".staging";

fs::path resolved(const fs::path& folder) {
  std::error_code error;
  const fs::path whole = fs::absolute(follow_links(folder), error);
  const fs::path path = error ? whole : fs::weakly_canonical(whole, error);
  if (error) throw SystemError("cannot write in", folder, error.value());
  return path.has_filename() ? path : path.parent_path();
}

/// Whether files can be made in `home` and renamed into `target`.
bool can_hide_in(const fs::path& home, const fs::path& target) {
  struct stat outer{};
  struct stat inner{};
  if (::access(home.c_str(), W_OK) != 0 || ::stat(home.c_str(), &outer) != 0) return false;
  if (::stat(target.c_str(), &inner) != 0 || outer.st_dev != inner.st_dev) return false;
  // "." cannot be renamed, but the kernel first compares the mounts, which shows a bind mount.
  return ::rename((target / ".").c_str(), (home / ".").c_str()) == 0 || errno != EXDEV;
}

fs::path home_for(const fs::path& target, const std::optional<fs::path>& wish) {
  const fs::path parent = target.parent_path();
  make_folders(parent);
  const bool exists = is_taken(target);
  if (exists && ::access((target / ".").c_str(), W_OK) != 0) {
    throw SystemError("cannot write in", target, errno);
  }
  if (wish && can_hide_in(*wish, exists ? target : parent)) return resolved(*wish);
  return !exists || can_hide_in(parent, target) ? parent : target;
}

/// So that new files get the group and permissions that they would get in the target.
void take_after(const fs::path& target, const fs::path& fresh) {
  constexpr const char* default_acl = "system.posix_acl_default";
  struct stat model{};
  struct stat own{};
  if (::stat(target.c_str(), &model) != 0 || ::stat(fresh.c_str(), &own) != 0) return;
  const bool passes_on_group = (model.st_mode & S_ISGID) != 0 &&
                               ::chown(fresh.c_str(), static_cast<uid_t>(-1), model.st_gid) == 0;
  ::chmod(fresh.c_str(), (own.st_mode & 0777U) | (passes_on_group ? S_ISGID : 0U));
  std::string acl(XATTR_SIZE_MAX, '\0');
  if (const auto size = ::getxattr(target.c_str(), default_acl, acl.data(), acl.size()); size > 0) {
    ::setxattr(fresh.c_str(), default_acl, acl.data(), static_cast<std::size_t>(size), 0);
  } else {
    ::removexattr(fresh.c_str(), default_acl);
  }
}

/// What a merge has begun to move is kept, since the target lacks it.
void remove_scratch(const fs::path& scratch, bool is_superseded) {
  std::error_code stays;
  if (is_superseded || !FolderMerge::is_half_done(scratch)) fs::remove_all(scratch, stays);
}

/// The caller holds its lock.
void clear_workshop(const fs::path& workshop, bool is_superseded) {
  for (const std::string& name : names_in(workshop)) {
    if (name != lock_name) remove_scratch(workshop / name, is_superseded);
  }
}

void remove_idle_workshops(const fs::path& home) {
  try {
    for (const std::string& name : names_in(home)) {
      if (!name.starts_with(workshop_prefix) || !name.ends_with(workshop_suffix)) continue;
      const fs::path workshop = home / name;
      const fs::path lock = workshop / lock_name;
      if (std::error_code error; fs::is_symlink(workshop, error)) continue;
      const Fd abandoned = lock_if_abandoned(lock, O_CREAT);
      if (!abandoned) continue;
      clear_workshop(workshop, false);
      ::unlink(lock.c_str());
      ::rmdir(workshop.c_str());
    }
  } catch (const SystemError&) {  // NOLINT(bugprone-empty-catch): the save itself may still work
  }
}

}  // namespace

StagedFolder::StagedFolder(const fs::path& target, const std::optional<fs::path>& home,
                           Ticker& ticker)
    : target_(resolved(target)) {
  const fs::path place = home_for(target_, home);
  remove_idle_workshops(place);
  workshop_ =
      place / fmt::format("{}{}{}", workshop_prefix, target_.filename().string(), workshop_suffix);
  while (!lock_) {
    if (::mkdir(workshop_.c_str(), 0777) != 0 && errno != EEXIST) {
      throw SystemError("cannot write", target_, errno);
    }
    try {
      lock_.emplace(workshop_, ticker);
    } catch (const SystemError& error) {
      // The writer before us removes it as it leaves.
      std::error_code unknown;
      if (error.code() != ENOENT || fs::is_symlink(workshop_, unknown)) throw;
    }
  }
  scratch_ = workshop_ / random_token();
  make_folders(path());
  take_after(target_, path());
}

StagedFolder::~StagedFolder() {
  try {
    remove_scratch(scratch_, is_committed_);
    if (lock_ && lock_->is_held()) clear_workshop(workshop_, is_committed_);
  } catch (...) {  // NOLINT(bugprone-empty-catch): the next save removes them
  }
  lock_.reset();
  ::rmdir(workshop_.c_str());
}

Warnings StagedFolder::commit(const std::vector<fs::path>& stale) {
  Warnings warnings = FolderMerge(path(), target_, stale).run();
  is_committed_ = true;
  return warnings;
}

}  // namespace lowtide
