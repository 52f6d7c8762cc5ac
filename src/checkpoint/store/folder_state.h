#pragma once

#include <map>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "checkpoint/store/commit/file_tree.h"
#include "checkpoint/store/job.h"
#include "checkpoint/store/step_index.h"
#include "platform/process.h"

namespace lowtide {

/// What all of a process's CheckpointFolder objects for one folder share, and the rules for which
/// steps the job may save and prune.
class FolderState {
 public:
  /// Held while any member is used. Recursive, since a signal handler may save during a save.
  std::recursive_mutex mutex;
  FolderJob job;
  StepIndex index;
  bool has_warned_of_abandoned = false;
  std::optional<Step> just_resumed;  // until the first save
  std::optional<Step> unpruned;      // the last save, if its pruning awaits a verdict

  /// Whether each checkpoint is good, for those that were read while the mutex was free. The index
  /// alone would not do, since it remembers no read error.
  using Verdicts = std::map<Step, bool>;

  /// The result lasts as long as the process.
  static FolderState& of(const fs::path& folder);

  explicit FolderState(const fs::path& folder) : index(folder) {}

  /// Before a job's first save: takes over the folder's checkpoints if the newest is the job's own.
  void recognise_job();

  /// Throws Error if another job has saved here. Only the newest checkpoints need a look, since no
  /// job saves below another's.
  void check_no_rival(ProgressMeter& progress);

  /// Throws Error if a later step is good, or the save would overwrite a file that must stay.
  void check_may_save(Step step, ProgressMeter& progress);

  /// Prunes after the save of `unpruned`, and reads no tensors. If that needs the verdict on a
  /// checkpoint, it removes nothing and returns that step. The caller holds the FolderLock.
  std::optional<Step> try_to_prune(std::optional<std::size_t> keep, const Verdicts& verdicts,
                                   Warnings& warnings);

 private:
  bool is_known_good(Step step, const Verdicts& verdicts);

  void prune(Step newest, std::size_t keep, const Verdicts& verdicts);

  void warn_of_abandoned(Step newest, const Verdicts& verdicts, Warnings& warnings);

  [[nodiscard]] fs::path path_of(Step step) const { return step_path(index.folder(), step); }

  std::optional<Owner> owner_of(Step step);

  [[nodiscard]] bool is_this_jobs(Step step, const StepFacts& facts) const;

  /// The steps that remain below `start` after `count` of this job's. Each file is read only once.
  std::vector<Step> steps_after_counting(Step start, std::size_t count);

  [[noreturn]] void throw_not_ours(Step step) const;

  Pid pid_ = current_pid();
};

/// The warning for a save that is in place, but whose pruning has failed.
std::string pruning_failure(Step step, const Error& error);

}  // namespace lowtide
