#include "checkpoint/store/staged_file.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/stat.h>
#include <unistd.h>

#include <random>

#include "base/error.h"
#include "checkpoint/store/lock.h"
#include "platform/folder.h"

namespace lowtide {
namespace {

constexpr std::string_view staged_prefix = ".lowtide-";
constexpr std::string_view staged_suffix = ".partial";

/// Nothing if there is no such file. A rename would replace what a write would be refused.
std::optional<mode_t> permissions_of_replaceable(const fs::path& path) {
  struct stat status{};
  if (::stat(path.c_str(), &status) != 0) {
    if (errno == ENOENT) return std::nullopt;
    throw SystemError("cannot write", path, errno);
  }
  if (S_ISDIR(status.st_mode)) throw SystemError("cannot write", path, EISDIR);
  if (!S_ISREG(status.st_mode)) throw Error(path.string() + " is not a regular file");
  if (::access(path.c_str(), W_OK) != 0 && errno != ENOENT) {
    throw SystemError("cannot write", path, errno);
  }
  return status.st_mode & 0777U;
}

void remove_leftovers(const fs::path& folder) {
  try {
    for (const std::string& name : names_in(folder)) {
      if (!name.starts_with(staged_prefix) || !name.ends_with(staged_suffix)) continue;
      const fs::path path = folder / name;
      if (const Fd abandoned = lock_if_abandoned(path)) ::unlink(path.c_str());
    }
  } catch (const SystemError&) {  // NOLINT(bugprone-empty-catch): the save itself may still work
  }
}

}  // namespace

std::string random_token() {
  return fmt::format("{:08x}", std::random_device()());
}

StagedFile::StagedFile(const fs::path& path) : target_(follow_links(path)) {
  const auto permissions = permissions_of_replaceable(target_);
  remove_leftovers(folder_of(target_));
  // Another writer may take it for a leftover in the instant before it is locked.
  for (auto state = Locking::busy; state == Locking::busy;) {
    staged_ =
        folder_of(target_) / fmt::format("{}{}{}", staged_prefix, random_token(), staged_suffix);
    file_ = Fd(
        ::open(staged_.c_str(), O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, permissions.value_or(0666)));
    if (!file_) throw SystemError("cannot write", target_, errno);
    try {
      state = try_lock(file_, staged_);
    } catch (const SystemError&) {
      ::unlink(staged_.c_str());
      throw;
    }
  }
  if (permissions) ::fchmod(file_.get(), *permissions);  // not every file system has them
}

StagedFile::~StagedFile() {
  if (!staged_.empty()) ::unlink(staged_.c_str());
}

void StagedFile::commit() {
  if (::rename(staged_.c_str(), target_.c_str()) != 0) {
    throw SystemError("cannot put in place", target_, errno);
  }
  staged_.clear();
  sync_folder(folder_of(target_));
}

}  // namespace lowtide
