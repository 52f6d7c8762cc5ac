#pragma once

#include <optional>
#include <vector>

#include "checkpoint/store/lock.h"
#include "checkpoint/store/save.h"

namespace lowtide {

/// A hidden folder whose files are merged into `target` atomically, or else are removed.
class StagedFolder {
 public:
  /// Waits for other writers of `target`, and removes what killed writers have left. The hidden
  /// folder goes in the first of these from which files can be renamed into the target:
  /// `staging_parent`, the target's parent, the target itself.
  StagedFolder(const fs::path& target, const std::optional<fs::path>& staging_parent,
               ProgressMeter& progress);
  StagedFolder(const StagedFolder&) = delete;
  StagedFolder& operator=(const StagedFolder&) = delete;
  ~StagedFolder();

  /// Where the caller writes the new files, by any means.
  [[nodiscard]] fs::path path() const { return scratch_ / "new"; }

  /// Makes the files durable, and puts them in place. The target's other files stay, except for
  /// `stale`, whose paths are relative to the target.
  Warnings commit(const std::vector<fs::path>& stale);

 private:
  fs::path target_;
  fs::path staging_area_;  // shared by all writers of the target
  fs::path scratch_;       // this writer's folder in the staging area
  std::optional<FolderLock> lock_;
  bool is_committed_ = false;
};

}  // namespace lowtide
