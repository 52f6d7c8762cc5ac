#pragma once

#include <memory>
#include <vector>

#include "checkpoint/formats/archive.h"
#include "checkpoint/io/progress_meter.h"
#include "checkpoint/tensor/view.h"

namespace lowtide {

/// Writes a file's entries in order, each from any number of pieces.
class ArchiveWriter {
 public:
  ArchiveWriter(std::unique_ptr<Writer> file, std::unique_ptr<Framing> framing,
                ProgressMeter& progress);

  [[nodiscard]] const std::vector<Entry>& entries() const { return framing_->entries(); }
  [[nodiscard]] const std::vector<Crc>& crcs() const { return crcs_; }

  /// Gathers `piece`, casts it to `as` and adds it to the current entry.
  void append(const View& piece, ElementType as);

  void end_entry();
  [[nodiscard]] bool has_all_entries() const { return crcs_.size() == entries().size(); }

  /// Returns once the file is durable.
  void finish();

 private:
  std::unique_ptr<Framing> framing_;
  ProgressMeter& progress_;
  std::unique_ptr<Writer> file_;
  std::vector<Crc> crcs_;  // of the finished entries
  Crc crc_ = 0;            // of the current entry so far
};

}  // namespace lowtide
