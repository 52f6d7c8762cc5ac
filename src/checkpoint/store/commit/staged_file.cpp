#include "checkpoint/store/commit/staged_file.h"

#include <fmt/format.h>

#include <algorithm>
#include <tuple>

#include "checkpoint/store/commit/journal.h"
#include "checkpoint/store/commit/link_switch.h"
#include "checkpoint/store/commit/turn.h"

namespace lowtide {
namespace {

/// Returns the file's permissions, or nothing if it does not exist.
std::optional<fs::perms> check_replaceable(const fs::path& path) {
  std::error_code error;
  const FileStatus status = status_of(path, Symlinks::follow, error);
  if (is_missing(error)) return std::nullopt;
  if (status.type == fs::file_type::directory) error = make_error_code(std::errc::is_a_directory);
  throw_on_error(error, "cannot write", path);
  if (status.type != fs::file_type::regular) throw Error(path.string() + " is not a regular file");
  const fs::perms permissions = status.permissions & fs::perms::all;
  if (!link_text(path).empty()) return permissions | fs::perms::owner_write;
  // Check permission first: a rename would replace a read-only file.
  error = check_writable(path);
  if (!is_missing(error)) throw_on_error(error, "cannot write", path);
  return permissions;
}

void remove_if_left_over(const fs::path& folder, const std::string& name) {
  const fs::path path = folder / name;
  const auto is_left_over = [&](std::string_view suffix) {
    const auto writer = writer_of(name, suffix);
    return writer && is_abandoned(folder, *writer, path);
  };
  if (is_left_over(staged_suffix)) {
    // Listed again, since the writer may have begun its commit just before it died.
    const auto commits = pending_commits(folder, names_in(folder));
    const auto is_needed = [&](const auto& commit) { return commit.source.filename() == name; };
    if (std::ranges::none_of(commits, is_needed)) remove_file(path);
  }
  if (is_left_over(trial_suffix) || is_left_over(turn_suffix)) remove_file(path);
  if (is_left_over(lock_suffix)) remove_lock_if_free(path);
  if (is_left_over(switch_suffix)) settle_switch(path);
}

}  // namespace

void remove_leftovers(const fs::path& folder, const std::vector<std::string>& names) {
  finish_abandoned_commits(folder, names);
  for (const std::string& name : names) {
    try {
      if (name.starts_with(hidden_prefix)) remove_if_left_over(folder, name);
    } catch (const Error&) {  // NOLINT(bugprone-empty-catch): the save itself may still work
    }
  }
}

std::vector<std::string> committed_names_in(const fs::path& folder) {
  std::vector<std::string> names = names_in(folder);
  for (const PendingCommit& commit : pending_commits(folder, names)) {
    if (!is_folder(commit.target)) names.push_back(commit.target.filename().string());
  }
  std::ranges::sort(names);
  names.erase(std::ranges::unique(names).begin(), names.end());
  return names;
}

void require_removal(const fs::path& folder, const char* action, const fs::path& path) {
  if (file_system_of(folder).can_remove) return;
  throw SystemError(fmt::format("{} {}, where files cannot be removed (Mountpoint for S3 needs "
                                "--allow-delete)",
                                action, path.string()),
                    make_error_code(std::errc::operation_not_permitted));
}

StagedFile::StagedFile(const fs::path& target, Leftovers leftovers)
    : target_(names_open_file(target) ? follow_links(target) : target),
      folder_(absolute_path(folder_of(target_))) {
  const auto permissions = check_replaceable(target_);
  has_old_file_ = permissions.has_value();
  if (leftovers == Leftovers::remove) remove_leftovers(folder_, names_if_readable(folder_));
  const FileSystem system = file_system_of(folder_);
  if (permissions && !system.can_rename) require_removal(folder_, "cannot replace", target_);
  // Without renames, a new file is written in place if nobody reads its folder, or if a staged file
  // could never be removed.
  const bool is_in_place =
      !system.can_rename && !permissions && (is_hidden(folder_) || !system.can_remove);
  path_ = is_in_place ? folder_ / target_.filename()
                      : writer_.emplace(folder_, target_).path(staged_suffix);
  file_ = File(path_, OpenMode::create, permissions.value_or(default_permissions));
  throw_on_error(file_.open_error(), "cannot write", target_);
  // Not every file system has permissions.
  if (permissions) std::ignore = file_.set_permissions(*permissions);
}

StagedFile::~StagedFile() {
  file_ = File();
  if (!path_.empty()) std::ignore = try_remove_file(path_);
}

void StagedFile::close() {
  if (file_) throw_on_error(file_.close(), "cannot write", target_);
}

/// Gives the new file a visible name beside the target, and throws. The error ends most jobs, and
/// the saved work must not be lost with them.
void StagedFile::keep_beside(const fs::path& target, std::error_code error) {
  const fs::path kept = fs::path(target).replace_extension(random_token()) += target.extension();
  if (rename_path(path_, kept)) return;
  path_.clear();
  throw SystemError(
      fmt::format("cannot replace {}, so the new file is {}", target_.string(), kept.string()),
      error);
}

void StagedFile::commit() {
  commit_without_sync();
  sync_folder(folder_);
}

void StagedFile::commit_without_sync() {
  close();
  const fs::path target = folder_ / target_.filename();
  const std::error_code error = writer_ ? rename_path(path_, target) : std::error_code();
  // Mountpoint may rename to a new name, and refuse to replace. If another node has the target
  // open, Linux's SMB client removes it and may still fail, so that this file is the only copy.
  const bool needs_journal = is_unsupported(error) || error == std::errc::file_exists ||
                             (is_refusal(error) && !file_system_of(folder_).can_rename) ||
                             (error && has_old_file_ && !path_exists(target) && path_exists(path_));
  if (!needs_journal && error == std::errc::device_or_resource_busy) keep_beside(target, error);
  if (!needs_journal) throw_on_error(error, "cannot put in place", target_);
  try {
    if (needs_journal) commit_by_journal(path_, target);
  } catch (const UnfinishedCommit&) {
    path_.clear();
    throw;
  }
  path_.clear();
  writer_.reset();  // now, so that the folder does not change again after the commit
}

}  // namespace lowtide
