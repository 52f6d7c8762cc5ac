#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "checkpoint/store/claim.h"
#include "checkpoint/store/job.h"
#include "checkpoint/store/parts.h"
#include "checkpoint/store/save.h"

namespace lowtide {

class FolderState;

/// A folder with one torch file for each saved step, and the rules for which steps it keeps. With
/// several ranks, that file is a head (see parts.h).
///
/// All objects for one folder in a process, and in its forked children, are one job (see job.h).
class CheckpointFolder {
 public:
  /// Without `keep`, nothing is pruned.
  CheckpointFolder(fs::path folder, std::optional<std::size_t> keep);

  [[nodiscard]] fs::path path_of(Step step) const;

  /// The steps of all files that are named like checkpoints, newest first.
  [[nodiscard]] std::vector<Step> steps() const;

  /// Throws FormatError if lowtide did not write it.
  [[nodiscard]] Archive open(Step step) const;

  /// Throws SystemError if no save could write its file, or remove a killed save's.
  void check_can_write() const;

  /// Training continues from `step`, one of the `steps` that the folder had. The job's earlier
  /// checkpoints may now be pruned, and its later ones are abandoned and may be overwritten.
  void resumed_from(Step step, const std::vector<Step>& steps);

  /// There was nothing to resume from, so a new job begins.
  void start_afresh();

  /// Throws Error if a live job has claimed the folder.
  void check_unclaimed() const;

  /// Creates and claims the folder, as the first save would. Throws Error if it is another job's.
  void claim(ProgressMeter& progress);

  /// Throws as `claim` does, and if a later step is good. The save must not outlive this object. If
  /// the records include a PartList, the file is a head, and committing it commits those parts.
  std::unique_ptr<Save> save(Step step, std::vector<Entry> records, ProgressMeter& progress);

  /// A commit prunes only if it need not reread older checkpoints, as it must after a resume.
  [[nodiscard]] bool has_pruning_left() const;

  /// Rereads them, and prunes. Other threads can save meanwhile.
  Warnings finish_pruning(ProgressMeter& progress) const;

  /// Creates the folder that all ranks write to before one saves the head. Throws as `save` does.
  std::unique_ptr<PartsFolder> begin_parts(Step step, ProgressMeter& progress);

 private:
  class StepSave;

  /// Creates the folder, removes leftovers, and throws if the folder is another job's.
  void prepare(FolderState& state, ProgressMeter& progress) const;

  fs::path folder_;
  std::optional<std::size_t> keep_;
  FolderClaim claim_;
};

}  // namespace lowtide
