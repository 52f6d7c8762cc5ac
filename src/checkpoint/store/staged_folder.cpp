#include "checkpoint/store/staged_folder.h"

#include <fmt/format.h>

#include <tuple>

#include "checkpoint/store/folder_merge.h"
#include "platform/folder.h"

namespace lowtide {
namespace {

constexpr std::string_view staging_prefix = ".lowtide-";
constexpr std::string_view staging_suffix = ".staging";

fs::path resolve_folder(const fs::path& folder) {
  std::error_code error;
  const fs::path absolute = fs::absolute(follow_links(folder), error);
  const fs::path path = error ? absolute : fs::weakly_canonical(absolute, error);
  throw_on_error(error, "cannot write in", folder);
  return path.has_filename() ? path : path.parent_path();
}

fs::path choose_staging_parent(const fs::path& target, const std::optional<fs::path>& preferred) {
  const fs::path parent = target.parent_path();
  make_folders(parent);
  const bool exists = path_exists(target);
  if (exists) throw_on_error(check_writable(target / "."), "cannot write in", target);
  if (preferred && can_rename_between(*preferred, exists ? target : parent))
    return resolve_folder(*preferred);
  return !exists || can_rename_between(parent, target) ? parent : target;
}

/// Keeps the files of an interrupted merge, which the target lacks, until a later save succeeds.
void remove_scratch(const fs::path& scratch, bool is_superseded) {
  std::error_code ignored;
  if (is_superseded || !has_unfinished_merge(scratch)) fs::remove_all(scratch, ignored);
}

/// The caller holds the staging area's lock.
void clear_staging_area(const fs::path& staging_area, bool is_superseded) {
  for (const std::string& name : names_in(staging_area)) {
    if (name != lock_name) remove_scratch(staging_area / name, is_superseded);
  }
}

void remove_abandoned_staging_areas(const fs::path& staging_parent) {
  try {
    for (const std::string& name : names_in(staging_parent)) {
      if (!name.starts_with(staging_prefix) || !name.ends_with(staging_suffix)) continue;
      const fs::path staging_area = staging_parent / name;
      const fs::path lock = staging_area / lock_name;
      if (std::error_code error; fs::is_symlink(staging_area, error)) continue;
      const File abandoned = lock_if_abandoned(lock, OpenMode::update_or_create);
      if (!abandoned) continue;
      clear_staging_area(staging_area, false);
      std::ignore = try_remove_file(lock);
      remove_folder_if_empty(staging_area);
    }
  } catch (const SystemError&) {  // NOLINT(bugprone-empty-catch): the save itself may still work
  }
}

}  // namespace

StagedFolder::StagedFolder(const fs::path& target, const std::optional<fs::path>& staging_parent,
                           ProgressMeter& progress)
    : target_(resolve_folder(target)) {
  const fs::path parent = choose_staging_parent(target_, staging_parent);
  remove_abandoned_staging_areas(parent);
  staging_area_ =
      parent / fmt::format("{}{}{}", staging_prefix, target_.filename().string(), staging_suffix);
  while (!lock_) {
    if (const auto error = make_folder(staging_area_); error != std::errc::file_exists) {
      throw_on_error(error, "cannot write", target_);
    }
    try {
      lock_.emplace(staging_area_, progress);
    } catch (const SystemError& error) {
      // The previous writer removes the staging area when it finishes, so try again.
      std::error_code ignored;
      if (!is_missing(error.code()) || fs::is_symlink(staging_area_, ignored)) throw;
    }
  }
  scratch_ = staging_area_ / random_token();
  make_folders(path());
  copy_folder_defaults(target_, path());
}

StagedFolder::~StagedFolder() {
  try {
    remove_scratch(scratch_, is_committed_);
    if (lock_ && lock_->is_held()) clear_staging_area(staging_area_, is_committed_);
  } catch (...) {  // NOLINT(bugprone-empty-catch): the next save removes them
  }
  lock_.reset();
  remove_folder_if_empty(staging_area_);
}

Warnings StagedFolder::commit(const std::vector<fs::path>& stale) {
  Warnings warnings = merge_folder(path(), target_, stale);
  is_committed_ = true;
  return warnings;
}

}  // namespace lowtide
