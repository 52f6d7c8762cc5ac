#pragma once

#include <chrono>
#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <tuple>
#include <vector>

#include "checkpoint/store/parts.h"
#include "checkpoint/store/save.h"

namespace lowtide {

using Step = std::int64_t;

/// A folder with one torch file for each saved step, and the rules for which steps it keeps. With
/// several ranks, that file is a head (see parts.h).
class CheckpointFolder {
 public:
  /// Without `keep`, nothing is pruned.
  CheckpointFolder(fs::path folder, std::optional<std::size_t> keep)
      : folder_(std::move(folder)), keep_(keep) {}

  [[nodiscard]] fs::path path_of(Step step) const;

  /// The steps of all files that are named like checkpoints, newest first.
  [[nodiscard]] std::vector<Step> steps() const;

  /// Throws FormatError if lowtide did not write it.
  [[nodiscard]] Archive open(Step step) const;

  /// Training continues from `step`, so later steps are abandoned and may be overwritten.
  void resumed_from(Step step);

  /// Throws Error if a later step is good. The save must not outlive this object. If the records
  /// include a PartList, the file is a head, and committing it commits those parts.
  std::unique_ptr<Save> save(Step step, std::vector<Entry> records, ProgressMeter& progress);

  /// Creates the folder that all ranks write to before one saves the head. Throws as `save` does.
  std::unique_ptr<PartsFolder> begin_parts(Step step, ProgressMeter& progress);

 private:
  class StepSave;

  /// File id, size, change time and the parts' stamp. A step is verified again if one changes.
  using Stamp =
      std::tuple<std::uint64_t, Bytes, std::chrono::system_clock::time_point, std::uint64_t>;

  [[nodiscard]] std::optional<Stamp> stamp_of(Step step) const;
  [[nodiscard]] bool is_ours(Step step) const;
  bool is_good(Step step, ProgressMeter& progress);
  void check_may_save(Step step, ProgressMeter& progress);
  void prepare_to_save(Step step, ProgressMeter& progress);
  Warnings after_commit(Step step, const std::vector<fs::path>& replaced_parts,
                        ProgressMeter& progress);
  void prune(Step newest, std::size_t keep, ProgressMeter& progress);

  fs::path folder_;
  std::optional<std::size_t> keep_;
  std::map<Step, std::pair<Stamp, bool>> verified_;  // whether each was good
  std::set<Step> abandoned_;
  bool has_warned_of_abandoned_ = false;
};

}  // namespace lowtide
