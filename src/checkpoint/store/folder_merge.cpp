#include "checkpoint/store/folder_merge.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <limits>
#include <map>
#include <set>

#include "platform/folder.h"

namespace lowtide {
namespace {

constexpr const char* incoming_name = "incoming";
constexpr std::size_t max_twin_links = 50'000;  // a folder with more files holds a data set
constexpr std::size_t links_per_folder = 50;    // syncing a folder costs as much as these

struct FileTree {
  std::vector<fs::path> files;
  std::vector<fs::path> folders{""};  // each after its parent
};

FileStatus status_of_entry(const fs::path& path) {
  std::error_code error;
  const FileStatus status = status_of(path, Symlinks::no_follow, error);
  throw_on_error(error, "cannot look at", path);
  return status;
}

bool is_plain_file(const fs::path& path) {
  return status_of_entry(path).type == fs::file_type::regular;
}

/// Failure is ignored: not every file system has permissions.
void try_set_permissions(const fs::path& path, fs::perms permissions) {
  std::error_code ignored;
  fs::permissions(path, permissions, ignored);
}

std::error_code try_hard_link(const fs::path& from, const fs::path& to) {
  std::error_code error;
  fs::create_hard_link(from, to, error);
  return error;
}

/// Symbolic links count as files. Entries that another program removes meanwhile are skipped.
FileTree list_tree(const fs::path& root,
                   std::size_t max_links = std::numeric_limits<std::size_t>::max()) {
  FileTree tree;
  for (std::size_t n = 0; n < tree.folders.size(); ++n) {
    const fs::path folder = tree.folders[n];
    try {
      for (const std::string& name : names_in(root / folder)) {
        std::error_code error;
        const FileStatus status = status_of(root / folder / name, Symlinks::no_follow, error);
        if (is_missing(error)) continue;
        throw_on_error(error, "cannot look at", root / folder / name);
        (status.type == fs::file_type::directory ? tree.folders : tree.files)
            .push_back(folder / name);
      }
    } catch (const SystemError& error) {
      if (n == 0 || !is_missing(error.code())) throw;
    }
    if (tree.files.size() + (tree.folders.size() * links_per_folder) > max_links) {
      throw SystemError("cannot link all of", root, make_error_code(std::errc::too_many_links));
    }
  }
  return tree;
}

void move_file(const fs::path& from, const fs::path& to) {
  make_folders(folder_of(to));
  std::error_code error;
  fs::rename(from, to, error);
  throw_on_error(error, "cannot put in place", to);
}

void exchange_folders(const fs::path& hidden, const fs::path& target) {
  throw_on_error(exchange_paths(hidden, target), "cannot put in place", target);
}

void sync_folders(const fs::path& root, const std::vector<fs::path>& folders) {
  for (const fs::path& folder : folders) sync_folder(root / folder);
}

/// Whether the error means that this file system, mount or user cannot link or exchange at all.
bool is_refusal(std::error_code error) {
  using enum std::errc;
  constexpr std::array refusals{invalid_argument,  function_not_supported,  operation_not_supported,
                                cross_device_link, device_or_resource_busy, operation_not_permitted,
                                permission_denied, too_many_links};
  return std::ranges::any_of(refusals, [&](std::errc refusal) { return error == refusal; });
}

class FolderMerge {
 public:
  FolderMerge(fs::path source, fs::path target, const std::vector<fs::path>& stale)
      : source_(std::move(source)),
        target_(std::move(target)),
        outgoing_(stale.begin(), stale.end()) {}

  Warnings run() {
    sync_source();
    if (!path_exists(target_)) {
      move_file(source_, target_);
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
      return {
          fmt::format("the save is complete, but {} may be a new folder, to be entered again: {}",
                      target_.string(), error.what())};
    }
  }

 private:
  void sync_source() {
    for (const fs::path& file : new_.files) {
      if (!is_plain_file(source_ / file)) continue;
      const File opened(source_ / file, OpenMode::read);
      throw_on_error(opened ? opened.sync() : opened.open_error(), "cannot write", target_ / file);
    }
    sync_folders(source_, new_.folders);
  }

  /// Refuses what an ordinary write would be refused, and copies the old files' permissions.
  void prepare_to_replace() {
    for (const fs::path& folder : new_.folders) {
      const fs::path old = target_ / folder;
      if (!path_exists(old)) continue;
      if (status_of_entry(old).type != fs::file_type::directory) {
        throw Error(old.string() + " is a file or a link, but the save has a folder of that name");
      }
      throw_on_error(check_writable(old), "cannot write in", old);
    }
    for (const fs::path& file : new_.files) {
      const fs::path old = target_ / file;
      if (!path_exists(old)) continue;
      const FileStatus status = status_of_entry(old);
      if (status.type == fs::file_type::directory)
        throw SystemError("cannot write", old, make_error_code(std::errc::is_a_directory));
      if (status.type == fs::file_type::regular && is_plain_file(source_ / file)) {
        throw_on_error(check_writable(old), "cannot write", old);
        try_set_permissions(source_ / file, status.permissions & fs::perms::all);
      }
      outgoing_.insert(file);
    }
  }

  /// Returns false if the file system refuses.
  bool exchange_for_twin() {
    const bool is_inside_target = *twin_.lexically_relative(target_).begin() != "..";
    if (is_inside_target) return false;
    try {
      const FileTree old = list_tree(target_, max_twin_links);
      for (const fs::path& folder : old.folders) {
        make_folders(twin_ / folder);
        std::error_code error;
        const FileStatus status = status_of(target_ / folder, Symlinks::follow, error);
        if (!error) try_set_permissions(twin_ / folder, status.permissions | fs::perms::owner_all);
      }
      for (const fs::path& folder : new_.folders) make_folders(twin_ / folder);
      link_others_into_twin(old.files);
      for (const fs::path& file : new_.files) link_into_twin(source_, file);
      sync_folders(twin_, old.folders);
      sync_folders(twin_, new_.folders);
      link_others_into_twin(list_tree(target_, max_twin_links).files);  // created during the syncs
      exchange_folders(twin_, target_);
      return true;
    } catch (const SystemError& error) {
      if (!is_refusal(error.code())) throw;
      return false;
    }
  }

  void link_others_into_twin(const std::vector<fs::path>& files) {
    for (const fs::path& file : files) {
      if (outgoing_.contains(file) || linked_.contains(file)) continue;
      if (!path_exists(folder_of(twin_ / file))) make_folders(folder_of(twin_ / file));
      link_into_twin(target_, file);
    }
  }

  void link_into_twin(const fs::path& root, const fs::path& file) {
    const std::error_code error = try_hard_link(root / file, twin_ / file);
    if (is_missing(error) && root != source_) return;  // another program has removed its own file
    throw_on_error(error, "cannot link", target_ / file);
    linked_.emplace(file, status_of_entry(twin_ / file).id);
  }

  Warnings update_and_exchange_back() {
    const fs::path& original = twin_;
    for (const fs::path& file : outgoing_) remove_file(original / file);
    for (const fs::path& folder : new_.folders) make_folders(original / folder);
    for (const fs::path& file : new_.files) move_file(source_ / file, original / file);
    sync_folders(original, new_.folders);
    exchange_folders(original, target_);
    sync_folder(folder_of(target_));
    return empty_twin();
  }

  /// Moves to the target whatever other programs wrote while the twin was in its place.
  Warnings empty_twin() {
    Warnings warnings;
    // Repeat, since a file that another program was just creating may appear after the listing.
    for (int tries = 0; tries < 3 && path_exists(twin_); ++tries) {
      FileTree twin = list_tree(twin_);
      for (const fs::path& folder : twin.folders) make_folders(target_ / folder);
      for (const fs::path& file : twin.files) move_out_of_twin(file, warnings);
      std::ranges::reverse(twin.folders);
      for (const fs::path& folder : twin.folders) remove_folder_if_empty(twin_ / folder);
    }
    return warnings;
  }

  void move_out_of_twin(const fs::path& file, Warnings& warnings) {
    const auto is_our_link = [&](const fs::path& path) {
      return linked_.contains(file) && linked_.at(file) == status_of_entry(path).id;
    };
    const fs::path in_twin = twin_ / file;
    const fs::path in_target = target_ / file;
    if (is_our_link(in_twin)) {
      remove_file(in_twin);
    } else if (try_hard_link(in_twin, in_target) == std::errc::file_exists &&
               !is_our_link(in_target)) {
      const fs::path renamed = fmt::format("{}.{}", in_target.string(), random_token());
      move_file(in_twin, renamed);
      warnings.push_back(
          fmt::format("another program made {} during the save, so part of it is in {}",
                      in_target.string(), renamed.string()));
    } else {
      move_file(in_twin, in_target);
      remove_file(in_twin);  // a rename between two links to one file leaves both
    }
  }

  void move_file_by_file() {
    const fs::path scratch = source_.parent_path();
    const fs::path incoming = scratch / incoming_name;
    const fs::path outgoing = scratch / "outgoing";
    for (const fs::path& folder : new_.folders) {
      make_folders(outgoing / folder);
      make_folders(target_ / folder);
    }
    move_file(source_, incoming);
    sync_folder(scratch);
    try {
      for (const fs::path& file : outgoing_) {
        if (path_exists(target_ / file)) move_file(target_ / file, outgoing / file);
      }
      for (const fs::path& file : new_.files) move_file(incoming / file, target_ / file);
    } catch (const SystemError& error) {
      throw SystemError(fmt::format("{} is incomplete, and the rest of the save is in {}",
                                    target_.string(), incoming.string()),
                        error.code());
    }
    sync_folders(target_, new_.folders);
  }

  fs::path source_;
  fs::path target_;
  fs::path twin_ = source_.parent_path() / "twin";
  // The paths below are relative.
  FileTree new_ = list_tree(source_);
  std::set<fs::path> outgoing_;               // the target's replaced or stale files
  std::map<fs::path, std::uint64_t> linked_;  // the id of each file linked into the twin
};

}  // namespace

Warnings merge_folder(const fs::path& source, const fs::path& target,
                      const std::vector<fs::path>& stale) {
  return FolderMerge(source, target, stale).run();
}

bool has_unfinished_merge(const fs::path& scratch) {
  return path_exists(scratch / incoming_name);
}

}  // namespace lowtide
