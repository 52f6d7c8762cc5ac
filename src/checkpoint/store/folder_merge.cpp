#include "checkpoint/store/folder_merge.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstdio>
#include <limits>

#include "base/error.h"
#include "platform/folder.h"

namespace lowtide {
namespace {

constexpr const char* incoming_name = "incoming";
constexpr std::size_t most_links = 50'000;    // a folder with more holds a data set
constexpr std::size_t links_per_folder = 50;  // what syncing one costs

struct Tree {
  std::vector<fs::path> files;
  std::vector<fs::path> folders{""};  // each after its parent
};

struct stat status_of(const fs::path& path) {
  struct stat status{};
  if (::lstat(path.c_str(), &status) != 0) throw SystemError("cannot look at", path, errno);
  return status;
}

/// Links count as files. What another program removes meanwhile is passed over.
Tree tree_of(const fs::path& root, std::size_t most = std::numeric_limits<std::size_t>::max()) {
  Tree tree;
  for (std::size_t n = 0; n < tree.folders.size(); ++n) {
    const fs::path folder = tree.folders[n];
    try {
      for (const std::string& name : names_in(root / folder)) {
        struct stat status{};
        const fs::path path = root / folder / name;
        if (::lstat(path.c_str(), &status) == 0) {
          (S_ISDIR(status.st_mode) ? tree.folders : tree.files).push_back(folder / name);
        } else if (errno != ENOENT) {
          throw SystemError("cannot look at", path, errno);
        }
      }
    } catch (const SystemError& error) {
      if (n == 0 || error.code() != ENOENT) throw;
    }
    if (tree.files.size() + (tree.folders.size() * links_per_folder) > most) {
      throw SystemError("cannot link all of", root, EMLINK);
    }
  }
  return tree;
}

void move_file(const fs::path& from, const fs::path& to) {
  make_folders(folder_of(to));
  if (::rename(from.c_str(), to.c_str()) != 0) throw SystemError("cannot put in place", to, errno);
}

void exchange_folders(const fs::path& hidden, const fs::path& target) {
  if (::renameat2(AT_FDCWD, hidden.c_str(), AT_FDCWD, target.c_str(), RENAME_EXCHANGE) != 0) {
    throw SystemError("cannot put in place", target, errno);
  }
}

void sync_folders(const fs::path& root, const std::vector<fs::path>& folders) {
  for (const fs::path& folder : folders) sync_folder(root / folder);
}

/// As opposed to a failure: this file system, mount or user cannot link or exchange.
bool is_refusal(int code) {
  constexpr std::array codes{EINVAL, ENOSYS, EOPNOTSUPP, EXDEV, EBUSY, EPERM, EACCES, EMLINK};
  return std::ranges::count(codes, code) > 0;
}

}  // namespace

FolderMerge::FolderMerge(fs::path fresh, fs::path target, const std::vector<fs::path>& stale)
    : fresh_(std::move(fresh)),
      target_(std::move(target)),
      twin_(fresh_.parent_path() / "twin"),
      outgoing_(stale.begin(), stale.end()) {
  Tree tree = tree_of(fresh_);
  files_ = std::move(tree.files);
  folders_ = std::move(tree.folders);
}

bool FolderMerge::is_half_done(const fs::path& scratch) {
  return is_taken(scratch / incoming_name);
}

Warnings FolderMerge::run() {
  make_durable();
  if (!is_taken(target_)) {
    move_file(fresh_, target_);
    sync_folder(folder_of(target_));
    return {};
  }
  prepare_to_replace();
  if (!exchange_for_twin()) {
    move_file_by_file();
    return {};
  }
  sync_folder(folder_of(target_));
  try {
    return update_and_exchange_back();
  } catch (const SystemError& error) {
    return {fmt::format("the save is complete, but {} may be a new folder, to be entered again: {}",
                        target_.string(), error.what())};
  }
}

void FolderMerge::make_durable() {
  for (const fs::path& file : files_) {
    if (!S_ISREG(status_of(fresh_ / file).st_mode)) continue;
    const Fd handle = open_for_reading(fresh_ / file);
    if (!handle || TEMP_FAILURE_RETRY(::fsync(handle.get())) != 0) {
      throw SystemError("cannot write", target_ / file, errno);
    }
  }
  sync_folders(fresh_, folders_);
}

void FolderMerge::prepare_to_replace() {
  for (const fs::path& folder : folders_) {
    const fs::path old = target_ / folder;
    if (!is_taken(old)) continue;
    if (!S_ISDIR(status_of(old).st_mode)) {
      throw Error(old.string() + " is a file or a link, but the save has a folder of that name");
    }
    if (::access(old.c_str(), W_OK) != 0) throw SystemError("cannot write in", old, errno);
  }
  for (const fs::path& file : files_) {
    const fs::path old = target_ / file;
    if (!is_taken(old)) continue;
    const mode_t mode = status_of(old).st_mode;
    if (S_ISDIR(mode)) throw SystemError("cannot write", old, EISDIR);
    if (S_ISREG(mode) && S_ISREG(status_of(fresh_ / file).st_mode)) {
      if (::access(old.c_str(), W_OK) != 0) throw SystemError("cannot write", old, errno);
      ::chmod((fresh_ / file).c_str(), mode & 0777U);  // not every file system has permissions
    }
    outgoing_.insert(file);
  }
}

bool FolderMerge::exchange_for_twin() {
  if (*twin_.lexically_relative(target_).begin() != "..") return false;  // it is inside
  try {
    const Tree old = tree_of(target_, most_links);
    for (const fs::path& folder : old.folders) {
      make_folders(twin_ / folder);
      if (struct stat status{}; ::stat((target_ / folder).c_str(), &status) == 0) {
        ::chmod((twin_ / folder).c_str(), (status.st_mode & 07777U) | S_IRWXU);
      }
    }
    for (const fs::path& folder : folders_) make_folders(twin_ / folder);
    link_others_into_twin(old.files);
    for (const fs::path& file : files_) link_into_twin(fresh_, file);
    sync_folders(twin_, old.folders);
    sync_folders(twin_, folders_);
    link_others_into_twin(tree_of(target_, most_links).files);  // those made during the syncs
    exchange_folders(twin_, target_);
    return true;
  } catch (const SystemError& error) {
    if (!is_refusal(error.code())) throw;
    return false;
  }
}

void FolderMerge::link_others_into_twin(const std::vector<fs::path>& files) {
  for (const fs::path& file : files) {
    if (outgoing_.contains(file) || linked_.contains(file)) continue;
    if (!is_taken(folder_of(twin_ / file))) make_folders(folder_of(twin_ / file));
    link_into_twin(target_, file);
  }
}

void FolderMerge::link_into_twin(const fs::path& root, const fs::path& file) {
  if (::link((root / file).c_str(), (twin_ / file).c_str()) == 0) {
    linked_.emplace(file, status_of(twin_ / file).st_ino);
  } else if (errno != ENOENT || root == fresh_) {
    throw SystemError("cannot link", target_ / file, errno);
  }
}

Warnings FolderMerge::update_and_exchange_back() {
  const fs::path& original = twin_;
  for (const fs::path& file : outgoing_) remove_file(original / file);
  for (const fs::path& folder : folders_) make_folders(original / folder);
  for (const fs::path& file : files_) move_file(fresh_ / file, original / file);
  sync_folders(original, folders_);
  exchange_folders(original, target_);
  sync_folder(folder_of(target_));
  return empty_twin();
}

Warnings FolderMerge::empty_twin() {
  Warnings warnings;
  // A file that another program was just creating may land after the listing.
  for (int tries = 0; tries < 3 && is_taken(twin_); ++tries) {
    Tree twin = tree_of(twin_);
    for (const fs::path& folder : twin.folders) make_folders(target_ / folder);
    for (const fs::path& file : twin.files) hand_over(file, warnings);
    std::ranges::reverse(twin.folders);
    for (const fs::path& folder : twin.folders) ::rmdir((twin_ / folder).c_str());
  }
  return warnings;
}

void FolderMerge::hand_over(const fs::path& file, Warnings& warnings) {
  const auto is_what_we_linked = [&](const fs::path& path) {
    return linked_.contains(file) && linked_.at(file) == status_of(path).st_ino;
  };
  const fs::path made = twin_ / file;
  const fs::path home = target_ / file;
  if (is_what_we_linked(made)) {
    remove_file(made);
  } else if (::link(made.c_str(), home.c_str()) != 0 && errno == EEXIST &&
             !is_what_we_linked(home)) {
    const fs::path aside = fmt::format("{}.{}", home.string(), random_token());
    move_file(made, aside);
    warnings.push_back(
        fmt::format("another program made {} during the save, so part of it is in {}",
                    home.string(), aside.string()));
  } else {
    move_file(made, home);
    remove_file(made);  // a rename between two links to one file leaves both
  }
}

void FolderMerge::move_file_by_file() {
  const fs::path scratch = fresh_.parent_path();
  const fs::path incoming = scratch / incoming_name;
  const fs::path outgoing = scratch / "outgoing";
  for (const fs::path& folder : folders_) {
    make_folders(outgoing / folder);
    make_folders(target_ / folder);
  }
  move_file(fresh_, incoming);
  sync_folder(scratch);
  try {
    for (const fs::path& file : outgoing_) {
      if (is_taken(target_ / file)) move_file(target_ / file, outgoing / file);
    }
    for (const fs::path& file : files_) move_file(incoming / file, target_ / file);
  } catch (const SystemError& error) {
    throw SystemError(fmt::format("{} is incomplete, and the rest of the save is in {}",
                                  target_.string(), incoming.string()),
                      error.code());
  }
  sync_folders(target_, folders_);
}

}  // namespace lowtide
