#include "checkpoint/store/commit/folder_exchange.h"

#include <fmt/format.h>

#include <algorithm>
#include <map>
#include <set>

#include "platform/machine.h"

namespace lowtide {
namespace {

constexpr std::size_t max_twin_links = 50'000;  // a folder with more files holds a data set

void exchange_folders(const fs::path& hidden, const fs::path& target) {
  throw_on_error(exchange_paths(hidden, target), "cannot put in place", target);
}

class FolderExchange {
 public:
  FolderExchange(const FolderChange& change, const fs::path& scratch)
      : source_(change.source),
        target_(change.target),
        twin_(scratch / "twin"),
        new_(change.incoming) {
    for (const fs::path& file : change.all_files()) outgoing_.insert(file);
  }

  std::optional<Warnings> run() {
    if (!exchange_for_twin()) return std::nullopt;
    sync_folder(folder_of(target_));
    try {
      return update_and_exchange_back();
    } catch (const SystemError& error) {
      return Warnings{
          fmt::format("the save is complete, but {} may be a new folder, to be entered again: {}",
                      target_.string(), error.what())};
    }
  }

 private:
  /// Returns false if the file system refuses.
  bool exchange_for_twin() {
    // Only Linux's local disks can exchange, and building the twin in vain would take long.
    const bool is_local = file_system_of(target_).mount.lock_scope.empty();
    if (is_within(twin_, target_) || !is_local || this_os == Os::windows) return false;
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
    const std::error_code error = make_hard_link(root / file, twin_ / file);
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
    } else if (make_hard_link(in_twin, in_target) == std::errc::file_exists &&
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

  fs::path source_;
  fs::path target_;
  fs::path twin_;
  // The paths below are relative.
  FileTree new_;
  std::set<fs::path> outgoing_;               // the target's replaced or stale files
  std::map<fs::path, std::uint64_t> linked_;  // the id of each file linked into the twin
};

}  // namespace

std::optional<Warnings> commit_by_exchange(const FolderChange& change, const fs::path& scratch) {
  return FolderExchange(change, scratch).run();
}

}  // namespace lowtide
