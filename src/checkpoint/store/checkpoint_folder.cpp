#include "checkpoint/store/checkpoint_folder.h"

#include <sys/stat.h>

#include <algorithm>

#include "base/text.h"
#include "checkpoint/formats/zip.h"
#include "checkpoint/store/lock.h"
#include "checkpoint/store/verify.h"
#include "platform/folder.h"

namespace lowtide {
namespace {

/// False if damage has turned one of our marks into the other.
bool has_one_root(const Archive& archive) {
  return std::ranges::none_of(
      archive.entries, [](const Entry& entry) { return entry.name.starts_with(checkpoint_mark); });
}

std::unique_ptr<Framing> frame_checkpoint(std::vector<Entry> records) {
  const bool is_head = std::ranges::count(records, part_list_record, &Entry::name) > 0;
  return frame_zip(std::move(records), std::string(is_head ? head_root : single_root));
}

/// A file whose start is garbled looks like no format at all, but its directory still has the mark.
Archive open_marked(const fs::path& path) {
  try {
    return open_unless_newer(path, Scrutiny::loading);
  } catch (const FormatError&) {
    const InputFile file(path);
    const Bytes size = std::min(file.size(), KiB);
    if (file.text(file.size() - size, size).find(checkpoint_mark) == std::string::npos) throw;
    throw_damaged(path, "its first bytes are wrong");
  }
}

}  // namespace

/// Writers only take turns to commit and prune, not to write.
class CheckpointFolder::StepSave final : public FileSave {
 public:
  StepSave(CheckpointFolder& folder, Step step, std::vector<Entry> records, Ticker& ticker)
      : FileSave(folder.path_of(step), frame_checkpoint(std::move(records)), ticker),
        folder_(folder),
        step_(step),
        ticker_(ticker) {}

  Warnings commit() override {
    writer_.finish();
    const FolderLock lock(folder_.folder_, ticker_);
    folder_.check_may_save(step_, ticker_);
    const auto replaced_parts = mark_parts_of(folder_.path_of(step_));
    file_.commit();
    return folder_.saved(step_, replaced_parts, ticker_);
  }

 private:
  CheckpointFolder& folder_;
  Step step_;
  Ticker& ticker_;
};

fs::path CheckpointFolder::path_of(Step step) const {
  return with_checkpoint_suffix(folder_ / fmt::format("{}{:09}", step_prefix, step));
}

std::vector<Step> CheckpointFolder::steps() const {
  std::vector<Step> steps;
  if (!is_taken(folder_)) return steps;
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
  Archive archive = open_marked(path_of(step));
  if (is_known_root(archive.root) && has_one_root(archive)) return archive;
  // Damage to the mark shows in a closer look. It must not pass for another format.
  open_archive(path_of(step), Scrutiny::verifying);
  throw FormatError(path_of(step).string() + " was not written by lowtide.Checkpoints");
}

void CheckpointFolder::resumed_from(Step step) {
  abandoned_.clear();
  told_of_abandoned_ = false;
  for (const Step other : steps()) {
    if (other > step) abandoned_.insert(other);
  }
}

std::unique_ptr<Save> CheckpointFolder::save(Step step, std::vector<Entry> records,
                                             Ticker& ticker) {
  prepare_to_save(step, ticker);
  return std::make_unique<StepSave>(*this, step, std::move(records), ticker);
}

std::unique_ptr<PartsFolder> CheckpointFolder::begin_parts(Step step, Ticker& ticker) {
  prepare_to_save(step, ticker);
  return std::make_unique<PartsFolder>(path_of(step), ticker);
}

void CheckpointFolder::prepare_to_save(Step step, Ticker& ticker) {
  make_folders(folder_);
  check_may_save(step, ticker);
  sweep_parts(folder_, ticker);
}

std::optional<CheckpointFolder::Stamp> CheckpointFolder::stamp_of(Step step) const {
  struct stat status{};
  if (::stat(path_of(step).c_str(), &status) != 0) {
    if (errno == ENOENT) return std::nullopt;
    throw SystemError("cannot look at", path_of(step), errno);
  }
  return Stamp{status.st_ino, status.st_size, status.st_ctim.tv_sec, status.st_ctim.tv_nsec,
               stamp_of_parts(path_of(step))};
}

bool CheckpointFolder::is_ours(Step step) const {
  std::error_code counts_as_foreign;
  return fs::is_regular_file(fs::symlink_status(path_of(step), counts_as_foreign)) &&
         is_known_root(first_zip_root(InputFile(path_of(step))));
}

bool CheckpointFolder::is_good(Step step, Ticker& ticker) {
  const auto stamp = stamp_of(step);
  if (!stamp) return false;
  if (const auto known = verdicts_.find(step);
      known != verdicts_.end() && known->second.first == *stamp) {
    return known->second.second;
  }
  bool good = false;
  try {
    good = verify_with_parts(open(step), ticker).health == Health::good;
  } catch (const SystemError& error) {
    if (error.code() != EIO && error.code() != ENOENT) throw;
    return false;  // for now: it may pass
  } catch (const UnsupportedError&) {
    throw;
  } catch (const Error&) {
    good = false;
  }
  verdicts_[step] = {*stamp, good};
  return good;
}

void CheckpointFolder::check_may_save(Step step, Ticker& ticker) {
  for (const Step other : steps()) {
    if (other > step && !abandoned_.contains(other) && is_good(other, ticker)) {
      throw Error(fmt::format(
          "cannot save step {} below step {} in {}, which the next resume would take instead; "
          "resume from the earlier step first, or use another folder",
          step, other, folder_.string()));
    }
    if (other != step) continue;
    try {
      if (!is_ours(step)) std::ignore = open(step);
    } catch (const SystemError& error) {
      if (error.code() != ENOENT) throw;  // else another writer has just pruned it
    } catch (const CorruptError&) {  // NOLINT(bugprone-empty-catch): ours, damaged past knowing
    } catch (const FormatError& error) {
      throw Error(error.what() + std::string("; move it away, or it would be overwritten"));
    }
  }
}

Warnings CheckpointFolder::saved(Step step, const std::vector<fs::path>& replaced_parts,
                                 Ticker& ticker) {
  Warnings warnings;
  abandoned_.erase(step);
  try {
    std::ranges::for_each(replaced_parts, settle_parts);
    if (const auto stamp = stamp_of(step)) verdicts_[step] = {*stamp, true};
    if (keep_) prune(step, *keep_, ticker);
    const auto is_ahead = [&](Step other) { return other > step && is_good(other, ticker); };
    const std::vector<Step> left(abandoned_.rbegin(), abandoned_.rend());  // a handler may save
    const auto ahead = std::ranges::find_if(left, is_ahead);
    if (ahead != left.end() && !std::exchange(told_of_abandoned_, true)) {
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

void CheckpointFolder::prune(Step newest, std::size_t keep, Ticker& ticker) {
  std::vector<Step> older = steps();
  std::erase_if(older, [&](Step step) { return step >= newest; });
  if (older.size() < keep) return;  // nothing could go, so nothing needs reading
  std::size_t kept = 1;
  for (const Step step : older) {
    if (kept < keep) {
      if (!abandoned_.contains(step) && is_good(step, ticker)) ++kept;
    } else if (is_ours(step)) {
      const auto parts = mark_parts_of(path_of(step));
      remove_file(path_of(step));
      std::ranges::for_each(parts, settle_parts);
      verdicts_.erase(step);
    }
  }
}

}  // namespace lowtide
