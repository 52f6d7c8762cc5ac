#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <tuple>
#include <vector>

#include "checkpoint/store/parts_folder.h"
#include "checkpoint/store/save.h"

namespace lowtide {

using Step = std::int64_t;

/// A folder with one torch file for each saved step, and the rules for what it keeps. Of several
/// ranks, that file is the head of a folder of parts.
class CheckpointFolder {
 public:
  /// Without `keep`, nothing is pruned.
  CheckpointFolder(fs::path folder, std::optional<std::size_t> keep)
      : folder_(std::move(folder)), keep_(keep) {}

  [[nodiscard]] fs::path path_of(Step step) const;

  /// Of every file that is named like a checkpoint, newest first.
  [[nodiscard]] std::vector<Step> steps() const;

  /// Throws FormatError if lowtide did not write it.
  [[nodiscard]] Archive open(Step step) const;

  /// Training goes on from here, so the later steps that exist now may be saved over.
  void resumed_from(Step step);

  /// Throws Error if a later step is good. The save must not outlive this object. With a list of
  /// parts among the records, it is a head, and commits those parts.
  std::unique_ptr<Save> save(Step step, std::vector<Entry> records, Ticker& ticker);

  /// Where several ranks write, before one of them saves the head. Throws as `save` does.
  std::unique_ptr<PartsFolder> begin_parts(Step step, Ticker& ticker);

 private:
  class StepSave;

  /// Inode, size, the time of the last change, and the parts' stamp: a verdict holds while these
  /// do.
  using Stamp = std::tuple<std::uint64_t, Bytes, std::int64_t, std::int64_t, std::uint64_t>;

  [[nodiscard]] std::optional<Stamp> stamp_of(Step step) const;
  [[nodiscard]] bool is_ours(Step step) const;
  bool is_good(Step step, Ticker& ticker);
  void check_may_save(Step step, Ticker& ticker);
  void prepare_to_save(Step step, Ticker& ticker);
  Warnings saved(Step step, const std::vector<fs::path>& replaced_parts, Ticker& ticker);
  void prune(Step newest, std::size_t keep, Ticker& ticker);

  fs::path folder_;
  std::optional<std::size_t> keep_;
  std::map<Step, std::pair<Stamp, bool>> verdicts_;
  std::set<Step> abandoned_;
  bool told_of_abandoned_ = false;
};

}  // namespace lowtide
