#include "checkpoint/store/checkpoint_folder.h"

#include <algorithm>

#include "base/text.h"
#include "checkpoint/formats/damage.h"
#include "checkpoint/formats/zip.h"
#include "checkpoint/io/file_io.h"
#include "checkpoint/store/lock.h"
#include "checkpoint/store/open.h"
#include "checkpoint/store/verify.h"
#include "platform/folder.h"

namespace lowtide {
namespace {

/// False if damage has turned one known root into the other, in some of the records.
bool has_one_root(const Archive& archive) {
  return std::ranges::none_of(archive.entries, [](const Entry& entry) {
    return entry.name.starts_with(checkpoint_root_prefix);
  });
}

std::unique_ptr<Framing> frame_checkpoint(std::vector<Entry> records) {
  const bool is_head = std::ranges::count(records, part_list_record, &Entry::name) > 0;
  return frame_zip(std::move(records), std::string(is_head ? head_root : single_file_root));
}

/// A checkpoint with a garbled start looks like an unknown format, but its zip directory, at the
/// end, still names the root.
Archive open_checkpoint(const fs::path& path) {
  try {
    return open_unless_newer(path, OpenFor::loading);
  } catch (const FormatError&) {
    const FileReader file(path);
    const Bytes size = std::min(file.size(), KiB);
    if (file.read(file.size() - size, size).find(checkpoint_root_prefix) == std::string::npos)
      throw;
    throw_damaged(path, "its first bytes are wrong");
  }
}

}  // namespace

/// Takes the folder's lock only to commit and prune, so that several writers can write at once.
class CheckpointFolder::StepSave final : public FileSave {
 public:
  StepSave(CheckpointFolder& folder, Step step, std::vector<Entry> records, ProgressMeter& progress)
      : FileSave(folder.path_of(step), frame_checkpoint(std::move(records)), progress),
        folder_(folder),
        step_(step),
        progress_(progress) {}

  Warnings commit() override {
    writer_.finish();
    const FolderLock lock(folder_.folder_, progress_);
    folder_.check_may_save(step_, progress_);
    const auto replaced_parts = mark_parts_of(folder_.path_of(step_));
    file_.commit();
    return folder_.after_commit(step_, replaced_parts, progress_);
  }

 private:
  CheckpointFolder& folder_;
  Step step_;
  ProgressMeter& progress_;
};

fs::path CheckpointFolder::path_of(Step step) const {
  return with_checkpoint_suffix(folder_ / fmt::format("{}{:09}", step_prefix, step));
}

std::vector<Step> CheckpointFolder::steps() const {
  std::vector<Step> steps;
  if (!path_exists(folder_)) return steps;
  for (const fs::path name : names_in(folder_)) {
    const std::string stem = name.stem();
    if (!stem.starts_with(step_prefix)) continue;
    const auto step = parse_integer(stem.substr(step_prefix.size()));
    if (step && *step >= 0 && path_of(*step).filename() == name) steps.push_back(*step);
  }
  std::ranges::sort(steps, std::greater{});
  return steps;
}

Archive CheckpointFolder::open(Step step) const {
  Archive archive = open_checkpoint(path_of(step));
  if (is_known_root(archive.root) && has_one_root(archive)) return archive;
  // A damaged root must not pass for a foreign file. Verifying the headers throws on damage.
  open_archive(path_of(step), OpenFor::verifying);
  throw FormatError(path_of(step).string() + " was not written by lowtide.Checkpoints");
}

void CheckpointFolder::resumed_from(Step step) {
  abandoned_.clear();
  has_warned_of_abandoned_ = false;
  for (const Step other : steps()) {
    if (other > step) abandoned_.insert(other);
  }
}

std::unique_ptr<Save> CheckpointFolder::save(Step step, std::vector<Entry> records,
                                             ProgressMeter& progress) {
  prepare_to_save(step, progress);
  return std::make_unique<StepSave>(*this, step, std::move(records), progress);
}

std::unique_ptr<PartsFolder> CheckpointFolder::begin_parts(Step step, ProgressMeter& progress) {
  prepare_to_save(step, progress);
  return std::make_unique<PartsFolder>(path_of(step), progress);
}

void CheckpointFolder::prepare_to_save(Step step, ProgressMeter& progress) {
  make_folders(folder_);
  check_may_save(step, progress);
  clean_up_abandoned_parts(folder_, progress);
}

std::optional<CheckpointFolder::Stamp> CheckpointFolder::stamp_of(Step step) const {
  const auto status = status_if_exists(path_of(step), Symlinks::follow);
  if (!status) return std::nullopt;
  return Stamp{status->id, status->size, status->changed, stamp_of_parts(path_of(step))};
}

bool CheckpointFolder::is_ours(Step step) const {
  std::error_code ignored;
  return fs::is_regular_file(fs::symlink_status(path_of(step), ignored)) &&
         is_known_root(first_zip_root(FileReader(path_of(step))));
}

bool CheckpointFolder::is_good(Step step, ProgressMeter& progress) {
  const auto stamp = stamp_of(step);
  if (!stamp) return false;
  if (const auto known = verified_.find(step);
      known != verified_.end() && known->second.first == *stamp) {
    return known->second.second;
  }
  bool good = false;
  try {
    good = verify_with_parts(open(step), progress).health == Health::good;
  } catch (const SystemError& error) {
    if (error.code() != std::errc::io_error && !is_missing(error.code())) throw;
    return false;  // not cached, since the error may be temporary
  } catch (const UnsupportedError&) {
    throw;
  } catch (const Error&) {
    good = false;
  }
  verified_[step] = {*stamp, good};
  return good;
}

void CheckpointFolder::check_may_save(Step step, ProgressMeter& progress) {
  for (const Step other : steps()) {
    if (other > step && !abandoned_.contains(other) && is_good(other, progress)) {
      throw Error(fmt::format(
          "cannot save step {} below step {} in {}, which the next resume would take instead; "
          "resume from the earlier step first, or use another folder",
          step, other, folder_.string()));
    }
    if (other != step) continue;
    try {
      if (!is_ours(step)) std::ignore = open(step);
    } catch (const SystemError& error) {
      if (!is_missing(error.code())) throw;  // missing if another writer has just pruned it
    } catch (const CorruptError&) {  // NOLINT(bugprone-empty-catch): damaged, so replaceable
    } catch (const FormatError& error) {
      throw Error(error.what() + std::string("; move it away, or it would be overwritten"));
    }
  }
}

Warnings CheckpointFolder::after_commit(Step step, const std::vector<fs::path>& replaced_parts,
                                        ProgressMeter& progress) {
  Warnings warnings;
  abandoned_.erase(step);
  try {
    std::ranges::for_each(replaced_parts, remove_or_unmark_parts);
    if (const auto stamp = stamp_of(step)) verified_[step] = {*stamp, true};
    if (keep_) prune(step, *keep_, progress);
    const auto is_ahead = [&](Step other) { return other > step && is_good(other, progress); };
    // A copy, since a signal handler may save during `is_good`.
    const std::vector<Step> abandoned(abandoned_.rbegin(), abandoned_.rend());
    const auto ahead = std::ranges::find_if(abandoned, is_ahead);
    if (ahead != abandoned.end() && !std::exchange(has_warned_of_abandoned_, true)) {
      warnings.push_back(
          fmt::format("{} is from before this run went back, and resume() takes it "
                      "until this run passes it; remove it if it is not wanted",
                      path_of(*ahead).string()));
    }
  } catch (const Error& error) {
    warnings.push_back(
        fmt::format("step {} is saved, but older ones stay: {}", step, error.what()));
  }
  return warnings;
}

void CheckpointFolder::prune(Step newest, std::size_t keep, ProgressMeter& progress) {
  std::vector<Step> older = steps();
  std::erase_if(older, [&](Step step) { return step >= newest; });
  if (older.size() < keep) return;  // nothing to prune, so nothing to verify
  std::size_t kept = 1;
  for (const Step step : older) {
    if (kept < keep) {
      if (!abandoned_.contains(step) && is_good(step, progress)) ++kept;
    } else if (is_ours(step)) {
      const auto parts = mark_parts_of(path_of(step));
      remove_file(path_of(step));
      std::ranges::for_each(parts, remove_or_unmark_parts);
      verified_.erase(step);
    }
  }
}

}  // namespace lowtide
