#include "checkpoint/store/checkpoint_folder.h"

#include <algorithm>
#include <mutex>

#include "checkpoint/formats/zip.h"
#include "checkpoint/store/commit/journal.h"
#include "checkpoint/store/commit/lock.h"
#include "checkpoint/store/folder_state.h"
#include "checkpoint/store/open.h"
#include "platform/folder.h"

namespace lowtide {
namespace {

bool lists_parts(const std::vector<Entry>& records) {
  return std::ranges::count(records, part_list_record, &Entry::name) > 0;
}

std::unique_ptr<Framing> frame_checkpoint(std::vector<Entry> records, const std::string& origin) {
  const bool is_head = lists_parts(records);
  records.push_back({std::string(origin_record), std::ssize(origin)});
  return frame_zip(std::move(records), std::string(is_head ? head_root : single_file_root));
}

}  // namespace

/// Takes the locks only to commit and prune, so that a job's savers can write at once.
class CheckpointFolder::StepSave final : public FileSave {
 public:
  StepSave(CheckpointFolder& folder, FolderState& state, Step step, std::vector<Entry> records,
           std::string origin, ProgressMeter& progress)
      : FileSave(step_path(state.index.folder(), step),
                 frame_checkpoint(std::move(records), origin), progress, Repeatable::no,
                 Leftovers::keep),
        folder_(folder),
        state_(state),
        step_(step),
        origin_(std::move(origin)),
        progress_(progress) {
    drop_last_from_order();
  }

  Warnings commit() override {
    append_bytes(origin_);
    end_entry();
    writer_.finish();
    file_.close();
    const std::scoped_lock own_threads(state_.mutex);
    Warnings warnings;
    {
      const FolderLock other_processes(state_.index.folder(), progress_);
      if (state_.index.is_listing_due()) state_.index.list();
      state_.check_no_rival(progress_);
      state_.check_may_save(step_, progress_);
      folder_.claim_.take(state_.index.folder(), state_.job.writer());
      const auto replaced_parts = mark_parts_of(file_.target());
      try {
        file_.commit();
      } catch (const SystemError&) {
        state_.index.distrust();  // the file may be in place, and only the sync have failed
        throw;
      }
      warnings = clean_up(replaced_parts);
    }
    state_.index.note_saved();
    return warnings;
  }

 private:
  Warnings clean_up(const std::vector<fs::path>& replaced_parts) {
    try {
      state_.index.note_written(step_);
      std::ranges::for_each(replaced_parts, remove_or_unmark_parts);
    } catch (const Error& error) {
      return {pruning_failure(step_, error)};
    }
    Warnings warnings;
    state_.unpruned = step_;
    state_.try_to_prune(folder_.keep_, {}, warnings);
    return warnings;
  }

  CheckpointFolder& folder_;
  FolderState& state_;
  Step step_;
  std::string origin_;
  ProgressMeter& progress_;
};

CheckpointFolder::CheckpointFolder(fs::path folder, std::optional<std::size_t> keep)
    : folder_(std::move(folder)), keep_(keep) {
  try {
    FolderState::of(folder_);     // now, so that savers that are forked later belong to this job
  } catch (const SystemError&) {  // NOLINT(bugprone-empty-catch): the first use reports it
  }
}

fs::path CheckpointFolder::path_of(Step step) const {
  return step_path(folder_, step);
}

std::vector<Step> CheckpointFolder::steps() const {
  return path_exists(folder_) ? steps_among(committed_names_in(folder_)) : std::vector<Step>();
}

Archive CheckpointFolder::open(Step step) const {
  // A journal counts even while the old file is still there, since it will replace that file.
  return open_checkpoint(whole_copy_of(path_of(step)).value_or(path_of(step)));
}

void CheckpointFolder::check_can_write() const {
  const fs::path existing = nearest_existing(folder_);
  require_removal(existing, "cannot save checkpoints in", folder_);
  try {
    // Only trying tells: root passes every check of permissions, and a server has its own, which
    // an object store applies when the file is closed.
    StagedFile trial(existing / random_token(), Leftovers::keep);
    trial.write("\n");
    trial.close();
  } catch (const SystemError& error) {
    if (is_disk_full(error.code())) return;  // a save first removes a killed save's file
    throw SystemError("cannot save checkpoints in", folder_, error.code());
  }
}

void CheckpointFolder::resumed_from(Step step, const std::vector<Step>& steps) {
  FolderJob::Steps inherited;
  std::optional<Origin> resumed;
  std::vector<std::string> other_names;
  for (const Step other : steps) {
    std::optional<Origin>& origin = inherited[other];
    if (resumed) continue;
    try {
      origin = Origin::of(open(other), other <= step ? &other_names : nullptr);
      if (other <= step) resumed = origin;
    } catch (const Error&) {  // NOLINT(bugprone-empty-catch): an older one names the job too
    }
  }
  FolderState& state = FolderState::of(folder_);
  const std::scoped_lock lock(state.mutex);
  state.job.resume(step, std::move(inherited), resumed.value_or(Origin()).job, other_names);
  state.index.distrust();
  state.has_warned_of_abandoned = false;
  state.just_resumed = step;
  state.unpruned.reset();
}

void CheckpointFolder::start_afresh() {
  FolderState& state = FolderState::of(folder_);
  const std::scoped_lock lock(state.mutex);
  state.job.start_afresh();
  state.unpruned.reset();
  state.index.distrust();
}

void CheckpointFolder::check_unclaimed() const {
  FolderState& state = FolderState::of(folder_);
  const std::scoped_lock lock(state.mutex);
  FolderClaim::check(state.index.folder(), state.job.writer());
}

void CheckpointFolder::claim(ProgressMeter& progress) {
  FolderState& state = FolderState::of(folder_);
  const std::scoped_lock lock(state.mutex);
  prepare(state, progress);
  const FolderLock other_processes(folder_, progress);
  claim_.take(state.index.folder(), state.job.writer());
}

void CheckpointFolder::prepare(FolderState& state, ProgressMeter& progress) const {
  make_folders(folder_);
  StepIndex& index = state.index;
  if (const auto step = std::exchange(state.just_resumed, std::nullopt)) {
    take_over_commit(path_of(*step));
  }
  // Pruning must not count on checkpoints that someone has removed.
  const bool will_prune = keep_ && index.steps().size() >= *keep_;
  if (state.job.is_new() || index.is_listing_due() || (will_prune && index.has_changed())) {
    const std::vector<std::string> names = index.list();
    remove_leftovers(index.folder(), names);
    clean_up_abandoned_parts(index.folder(), names, progress);
  }
  FolderClaim::check(index.folder(), state.job.writer());
  if (state.job.is_new()) state.recognise_job();
  state.check_no_rival(progress);
}

std::unique_ptr<Save> CheckpointFolder::save(Step step, std::vector<Entry> records,
                                             ProgressMeter& progress) {
  FolderState& state = FolderState::of(folder_);
  const std::scoped_lock lock(state.mutex);
  if (!lists_parts(records)) {  // or else `begin_parts` has done this
    prepare(state, progress);
    state.check_may_save(step, progress);
  }
  return std::make_unique<StepSave>(*this, state, step, std::move(records), state.job.next_record(),
                                    progress);
}

bool CheckpointFolder::has_pruning_left() const {
  FolderState& state = FolderState::of(folder_);
  const std::scoped_lock lock(state.mutex);
  return state.unpruned.has_value();
}

Warnings CheckpointFolder::finish_pruning(ProgressMeter& progress) const {
  FolderState& state = FolderState::of(folder_);
  StepIndex verified(state.index.folder());
  FolderState::Verdicts verdicts;
  Warnings warnings;
  for (std::unique_lock own_threads(state.mutex); state.unpruned; own_threads.lock()) {
    const Step newest = *state.unpruned;
    try {
      state.index.learn_from(verified);
      std::optional<FolderLock> other_processes(std::in_place, verified.folder(), progress);
      const auto step = state.try_to_prune(keep_, verdicts, warnings);
      if (!step) break;
      other_processes.reset();
      own_threads.unlock();
      verdicts[*step] = verified.is_good(*step, progress);
    } catch (const Error& error) {
      return {pruning_failure(newest, error)};
    }
  }
  return warnings;
}

std::unique_ptr<PartsFolder> CheckpointFolder::begin_parts(Step step, ProgressMeter& progress) {
  FolderState& state = FolderState::of(folder_);
  const std::scoped_lock lock(state.mutex);
  prepare(state, progress);
  state.check_may_save(step, progress);
  return std::make_unique<PartsFolder>(path_of(step), progress);
}

}  // namespace lowtide
