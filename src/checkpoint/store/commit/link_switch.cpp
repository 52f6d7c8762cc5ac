#include "checkpoint/store/commit/link_switch.h"

#include <fmt/format.h>

#include <algorithm>

#include "checkpoint/store/commit/lock.h"

namespace lowtide {
namespace {

/// The name of the switch that `path` is a link through. Empty if it is none.
fs::path switch_behind(const fs::path& path) {
  for (const fs::path& name : link_text(path)) {
    if (name != "..") return writer_of(name.string(), switch_suffix) ? name : fs::path();
  }
  return {};
}

/// Creates or replaces the symbolic link `link` atomically.
void point_link(const fs::path& switch_folder, const fs::path& link, const fs::path& text) {
  const fs::path fresh = switch_folder / "link";
  throw_on_error(make_link(text, fresh), "cannot link", link);
  move_file(fresh, link);
}

/// Makes `copy` read as `file` does, or leaves it out if `file` does not exist.
void link_into_side(const fs::path& file, const fs::path& copy) {
  make_folders(folder_of(copy));
  const fs::path original = follow_links(file);
  // A user's own link stays a link, since it may lead to another disk. A link through an earlier
  // switch does not, since that switch will be removed.
  const bool stays_a_link = original != file && !is_switch_link(file);
  const std::error_code error =
      stays_a_link ? make_link(real_path(original), copy) : make_hard_link(original, copy);
  if (!is_missing(error) || path_exists(original)) throw_on_error(error, "cannot link", file);
}

void build_switch(const fs::path& switch_folder, const FolderChange& change) {
  for (const char* side : {"old", "new"}) make_folders(switch_folder / side);
  point_link(switch_folder, switch_folder / "current", "old");
  for (const fs::path& file : change.incoming.files) {
    make_folders(folder_of(switch_folder / "new" / file));
    throw_on_error(make_hard_link(change.source / file, switch_folder / "new" / file),
                   "cannot link", change.target / file);
  }
  for (const fs::path& file : change.all_files()) {
    link_into_side(change.target / file, switch_folder / "old" / file);
  }
  sync_folders(switch_folder, list_tree(switch_folder).folders);
}

void switch_to_new_side(const fs::path& switch_folder, const FolderChange& change) {
  for (const fs::path& folder : change.incoming.folders) make_folders(change.target / folder);
  for (const fs::path& file : change.all_files()) {
    if (!path_exists(switch_folder / "old" / file) && !path_exists(switch_folder / "new" / file))
      continue;
    const fs::path link = change.target / file;
    point_link(switch_folder, link,
               (switch_folder / "current" / file).lexically_relative(folder_of(link)));
  }
  sync_folders(change.target, list_tree(switch_folder / "old").folders);
  sync_folders(change.target, change.incoming.folders);
  point_link(switch_folder, switch_folder / "current", "new");
  sync_folder(switch_folder);
}

}  // namespace

std::optional<Warnings> commit_by_switch(const FolderChange& change) {
  const WriterLock writer(change.target, change.target);
  const fs::path switch_folder = writer.path(switch_suffix);
  try {
    build_switch(switch_folder, change);
  } catch (const SystemError& error) {
    remove_tree(switch_folder);
    if (is_refusal(error.code())) return std::nullopt;
    throw;
  }
  try {
    switch_to_new_side(switch_folder, change);
  } catch (const SystemError&) {
    settle_switch(switch_folder);
    throw;
  }
  try {
    settle_switch(switch_folder);
  } catch (const SystemError& error) {
    return Warnings{fmt::format("the save is complete, but {} holds links until the next one: {}",
                                change.target.string(), error.what())};
  }
  return Warnings();
}

void settle_switch(const fs::path& switch_folder) {
  const fs::path target = folder_of(switch_folder);
  const fs::path current = switch_folder / "current";
  for (const char* side : {"old", "new"}) {
    if (!is_folder(switch_folder / side, Symlinks::no_follow)) continue;
    const FileTree tree = list_tree(switch_folder / side);
    for (const fs::path& file : tree.files) {
      if (!path_exists(target / file) || switch_behind(target / file) != switch_folder.filename())
        continue;
      if (!is_hidden(real_path(folder_of(current / file)))) return;  // lowtide did not make this
      if (path_exists(current / file)) {
        move_file(current / file, target / file);
      } else {
        remove_file(target / file);
      }
    }
    for (const fs::path& folder : tree.folders) {
      if (is_folder(target / folder)) sync_folder(target / folder);
    }
  }
  remove_tree(switch_folder);
}

bool is_switch_link(const fs::path& path) {
  return !switch_behind(path).empty();
}

bool is_unused_switch_link(const fs::path& path) {
  return is_switch_link(path) && !status_if_exists(path, Symlinks::follow);
}

}  // namespace lowtide
