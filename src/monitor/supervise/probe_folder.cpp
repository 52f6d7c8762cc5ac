#include "monitor/supervise/probe_folder.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <csignal>
#include <cstdlib>

#include "base/error.h"
#include "base/text.h"
#include "platform/folder.h"
#include "platform/linux/machine.h"

namespace lowtide {
namespace {

constexpr std::string_view folder_prefix = "lowtide-probe-";
constexpr const char* claim_name = "claim";  // locked by the watcher; "<boot id> <process group>"

/// A folder that only we can write to, since the job runs what is in it.
fs::path make_private_folder() {
  const char* preferred = std::getenv("TMPDIR");
  for (const std::string parent : {preferred == nullptr ? "" : preferred, "/tmp", "/dev/shm"}) {
    if (!parent.starts_with('/') || parent.find(':') != std::string::npos) continue;
    std::string folder = fmt::format("{}/{}XXXXXX", parent, folder_prefix);
    if (::mkdtemp(folder.data()) != nullptr) return folder;
  }
  throw SystemError("cannot make a temporary folder", errno);
}

void remove_folder(const fs::path& folder) {
  std::error_code ignored;
  fs::remove_all(folder, ignored);
}

Fd create_private_file(const fs::path& path) {
  return Fd(::open(path.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600));
}

void write_probe(const fs::path& folder) {
  for (auto [name, text] : probe_files()) {
    const fs::path path = folder / name;
    std::error_code reported_by_open;
    fs::create_directories(path.parent_path(), reported_by_open);
    const Fd file = create_private_file(path);
    if (!file || !write_all(file.get(), text)) throw SystemError("cannot write", path, errno);
  }
}

/// It is filled in only once it is locked, and a folder without one is never taken for abandoned.
Fd stake_claim(const fs::path& folder, const std::string& boot) {
  Fd claim = create_private_file(folder / claim_name);
  const auto words = fmt::format("{} {}", boot, ::getpgrp());
  std::string_view unwritten = words;
  if (claim && ::flock(claim.get(), LOCK_EX) == 0) write_all(claim.get(), unwritten);
  return claim;
}

/// A lock says nothing of another machine's watcher. And a job that has outlived its watcher, in
/// whose process group it is, may still import from the folder.
bool is_abandoned(const fs::path& folder, const std::string& boot) {
  struct stat status{};
  if (::lstat(folder.c_str(), &status) != 0 || !S_ISDIR(status.st_mode) ||
      status.st_uid != ::geteuid()) {
    return false;
  }
  const auto text = read_file(folder / claim_name).value_or("");
  const auto words = split(text);
  if (words.size() != 2 || words[0] != boot) return false;
  const auto group = static_cast<Pid>(parse_integer(words[1]).value_or(0));
  const Fd claim = open_for_reading(folder / claim_name);
  return claim && ::flock(claim.get(), LOCK_SH | LOCK_NB) == 0 && group > 1 &&
         ::killpg(group, 0) != 0 && errno == ESRCH;
}

void remove_abandoned(const fs::path& parent, const std::string& boot) {
  try {
    for (const auto& name : names_in(parent)) {
      if (name.starts_with(folder_prefix) && is_abandoned(parent / name, boot)) {
        remove_folder(parent / name);
      }
    }
  } catch (const SystemError&) {
    return;  // some machines let nobody list /tmp
  }
}

}  // namespace

ProbeFolder::ProbeFolder() : path_(make_private_folder()) {
  if (const auto boot = host::Machine("/").kernel_setting("random/boot_id")) {
    remove_abandoned(path_.parent_path(), *boot);
    claim_ = stake_claim(path_, *boot);
  }
  try {
    write_probe(path_);
  } catch (const Error&) {
    claim_ = Fd();
    remove_folder(path_);
    throw;
  }
}

ProbeFolder::~ProbeFolder() {
  claim_ = Fd();  // NFS cannot remove a folder with an open file
  remove_folder(path_);
}

}  // namespace lowtide
