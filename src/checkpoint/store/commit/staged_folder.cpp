#include "checkpoint/store/commit/staged_folder.h"

#include <fmt/format.h>

#include <set>

#include "checkpoint/store/commit/folder_exchange.h"
#include "checkpoint/store/commit/journal.h"
#include "checkpoint/store/commit/link_switch.h"
#include "checkpoint/store/commit/staged_file.h"
#include "checkpoint/store/commit/turn.h"

namespace lowtide {
namespace {

// A file in a scratch folder. It holds the path to the target, whose journal may need the scratch
// folder's files.
constexpr const char* incoming_name = "incoming";

bool is_plain_file(const fs::path& path) {
  return status_of_entry(path).type == fs::file_type::regular;
}

void sync_source(const FolderChange& change) {
  for (const fs::path& file : change.incoming.files) {
    if (!is_plain_file(change.source / file)) continue;
    const File opened(change.source / file, OpenMode::read);
    throw_on_error(opened ? opened.sync() : opened.open_error(), "cannot write",
                   change.target / file);
  }
  sync_folders(change.source, change.incoming.folders);
}

/// Checks permissions first, since a rename would replace a read-only file. Also copies the old
/// files' permissions.
void prepare_to_replace(const FolderChange& change) {
  for (const fs::path& folder : change.incoming.folders) {
    const fs::path old = change.target / folder;
    if (!path_exists(old)) continue;
    if (status_of_entry(old).type != fs::file_type::directory) {
      throw Error(old.string() + " is a file or a link, but the save has a folder of that name");
    }
    throw_on_error(check_writable(old), "cannot write in", old);
  }
  for (const fs::path& file : change.incoming.files) {
    const fs::path old = change.target / file;
    if (!path_exists(old)) continue;
    const FileStatus status = status_of_entry(old);
    if (status.type == fs::file_type::directory)
      throw SystemError("cannot write", old, make_error_code(std::errc::is_a_directory));
    if (status.type == fs::file_type::regular && is_plain_file(change.source / file)) {
      throw_on_error(check_writable(old), "cannot write", old);
      try_set_permissions(change.source / file, status.permissions & fs::perms::all);
    }
  }
}

/// False if the file system refuses to rename a folder.
bool commit_by_rename(const FolderChange& change) {
  make_folders(folder_of(change.target));
  const std::error_code error = rename_path(change.source, change.target);
  // The second is gcsfuse's error for a folder with more files than it will rename.
  if (is_refusal(error) || error == std::errc::too_many_files_open) return false;
  throw_on_error(error, "cannot put in place", change.target);
  sync_folder(folder_of(change.target));
  return true;
}

/// Takes the first way that the file system allows.
Warnings commit_folder(const FolderChange& change, const fs::path& scratch) {
  sync_source(change);
  const bool exists = path_exists(change.target);
  if (!exists && commit_by_rename(change)) return {};
  if (exists) prepare_to_replace(change);
  make_folders(change.target);
  const FolderTurn turn(change);
  if (exists) {
    if (auto warnings = commit_by_exchange(change, scratch)) return *warnings;
    if (auto warnings = commit_by_switch(change)) return *warnings;
  }
  write_small_file(scratch / incoming_name,
                   change.target.lexically_relative(scratch).generic_string());
  sync_folder(scratch);
  for (const fs::path& folder : change.incoming.folders) make_folders(change.target / folder);
  commit_by_journal(change);
  return {};
}

fs::path choose_staging_parent(const fs::path& target, const std::optional<fs::path>& preferred) {
  const fs::path parent = target.parent_path();
  make_folders(parent);
  const bool exists = path_exists(target);
  if (exists) throw_on_error(check_writable(target / "."), "cannot write in", target);
  if (preferred && can_rename_between(*preferred, exists ? target : parent))
    return real_path(follow_links(*preferred));
  return !exists || can_rename_between(parent, target) ? parent : target;
}

/// Whether the scratch folder has files that its target may lack, after an unfinished commit.
bool holds_rest_of_a_save(const fs::path& scratch) {
  if (!path_exists(scratch / incoming_name)) return false;
  if (list_tree(scratch).files == std::vector<fs::path>{incoming_name}) return false;
  const auto way_to_target = read_file(scratch / incoming_name);
  if (!way_to_target || !is_idle(scratch)) return true;  // the target may only have been moved
  const fs::path target = normal_path(scratch / *way_to_target);
  return is_folder(target) && !pending_commits(target, names_in(target)).empty();
}

void remove_scratch(const fs::path& scratch, bool is_superseded) {
  if (is_superseded || !holds_rest_of_a_save(scratch)) remove_tree(scratch);
}

/// Each scratch folder is named after its writer.
void clear_staging_area(const fs::path& staging_area, bool is_superseded) {
  const std::vector<std::string> names = names_in(staging_area);
  for (const std::string& name : names) {
    if (name.starts_with('.') || !is_abandoned(staging_area, name, staging_area / name)) continue;
    remove_scratch(staging_area / name, is_superseded);
  }
  remove_leftovers(staging_area, names);
}

void remove_abandoned_staging_areas(const fs::path& staging_parent) {
  for (const std::string& name : names_if_readable(staging_parent)) {
    const fs::path staging_area = staging_parent / name;
    try {
      if (!writer_of(name, staging_suffix) || !is_folder(staging_area, Symlinks::no_follow))
        continue;
      clear_staging_area(staging_area, false);
      if (names_in(staging_area).size() == 1) remove_lock_if_free(staging_area / lock_name);
      remove_folder_if_empty(staging_area);
    } catch (const SystemError&) {  // NOLINT(bugprone-empty-catch): the save itself may still work
    }
  }
}

}  // namespace

StagedFolder::StagedFolder(const fs::path& target, const std::optional<fs::path>& staging_parent,
                           ProgressMeter& progress)
    : target_(real_path(follow_links(target))) {
  const fs::path parent = choose_staging_parent(target_, staging_parent);
  require_removal(parent, "cannot save", target_);
  remove_abandoned_staging_areas(parent);
  staging_area_ = parent / staging_name_of(target_);
  while (scratch_.empty()) {
    if (const auto error = make_folder(staging_area_); error != std::errc::file_exists) {
      throw_on_error(error, "cannot write", target_);
    }
    try {
      lock_.emplace(staging_area_, progress);
      const fs::path scratch = staging_area_ / writer_.emplace(staging_area_, target_).name();
      throw_on_error(make_folder(scratch), "cannot write", target_);
      scratch_ = scratch;
    } catch (const SystemError& error) {
      // The previous writer removes the staging area when it finishes, so try again.
      if (!is_missing(error.code()) || !link_text(staging_area_).empty()) throw;
    }
  }
  remove_leftovers(target_, names_if_readable(target_));
  make_folders(path());
  copy_folder_defaults(target_, path());
}

StagedFolder::~StagedFolder() {
  try {
    remove_scratch(scratch_, is_committed_);
    writer_.reset();
    clear_staging_area(staging_area_, is_committed_);
  } catch (...) {  // NOLINT(bugprone-empty-catch): the next save removes them
  }
  writer_.reset();
  lock_.reset();
  remove_folder_if_empty(staging_area_);
}

Warnings StagedFolder::commit(const std::vector<fs::path>& stale, const fs::path& source) {
  remove_leftovers(source, names_in(source));
  FolderChange change{
      .source = real_path(source), .target = target_, .incoming = list_tree(source)};
  // NFS keeps a removed file under such a name for a moment.
  std::erase_if(change.incoming.files,
                [](const fs::path& file) { return file.filename().string().starts_with(".nfs"); });
  std::set<fs::path> not_replaced(stale.begin(), stale.end());
  for (const fs::path& file : change.incoming.files) not_replaced.erase(file);
  change.stale.assign(not_replaced.begin(), not_replaced.end());
  Warnings warnings = commit_folder(change, scratch_);
  is_committed_ = true;
  remove_tree(source);
  return warnings;
}

}  // namespace lowtide
