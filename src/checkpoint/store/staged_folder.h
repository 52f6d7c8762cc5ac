#pragma once

#include <optional>
#include <vector>

#include "checkpoint/store/lock.h"
#include "checkpoint/store/save.h"

namespace lowtide {

/// A hidden folder whose files join those of `target` in one step, or are removed.
class StagedFolder {
 public:
  /// Waits for other writers of `target`, and removes what killed ones have left. It hides in
  /// `home`, which by default is the target's parent; or in the target, if that is on another
  /// mount.
  StagedFolder(const fs::path& target, const std::optional<fs::path>& home, Ticker& ticker);
  StagedFolder(const StagedFolder&) = delete;
  StagedFolder& operator=(const StagedFolder&) = delete;
  ~StagedFolder();

  /// Where to write, with any tool.
  [[nodiscard]] fs::path path() const { return scratch_ / "new"; }

  /// Makes the files durable, and puts them in place. The target's other files stay, except for
  /// `stale`, which are relative to it. Returns what went wrong afterwards, in tidying up.
  Warnings commit(const std::vector<fs::path>& stale);

 private:
  fs::path target_;
  fs::path workshop_;  // shared by all writers of the target
  fs::path scratch_;   // ours, inside it
  std::optional<FolderLock> lock_;
  bool is_committed_ = false;
};

}  // namespace lowtide
