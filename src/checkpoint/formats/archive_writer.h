#pragma once

#include <memory>
#include <vector>

#include "checkpoint/formats/framing.h"
#include "checkpoint/io/file_writer.h"
#include "checkpoint/tensor/view.h"

namespace lowtide {

/// Writes a file's entries in order, each from any number of pieces.
class ArchiveWriter {
 public:
  ArchiveWriter(int fd, const fs::path& name, std::unique_ptr<Framing> framing, Ticker& ticker);

  [[nodiscard]] const std::vector<Entry>& entries() const { return framing_->entries(); }
  [[nodiscard]] const std::vector<Crc>& crcs() const { return crcs_; }

  /// Gathers `piece`, casts it to `as` and adds it to the current entry.
  void append(const View& piece, Element as);

  void end_entry();
  [[nodiscard]] bool has_all_entries() const { return crcs_.size() == entries().size(); }

  /// Returns once the file is durable.
  void finish();

 private:
  void write_framing();

  std::unique_ptr<Framing> framing_;
  Ticker& ticker_;
  FileWriter file_;
  std::vector<Crc> crcs_;
  Crc crc_ = 0;
};

}  // namespace lowtide
