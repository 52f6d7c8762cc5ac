#pragma once

#include <memory>
#include <string>
#include <vector>

#include "checkpoint/formats/archive_writer.h"
#include "checkpoint/store/staged_file.h"

namespace lowtide {

using Warnings = std::vector<std::string>;

/// A save in progress. Until `commit`, destroying it leaves everything as it was.
class Save {
 public:
  Save() = default;
  Save(const Save&) = delete;
  Save& operator=(const Save&) = delete;
  virtual ~Save() = default;

  /// The entries, in the order in which their bytes are wanted.
  [[nodiscard]] const std::vector<std::string>& order() const { return order_; }

  void append(const View& piece, Element as) { writer().append(piece, as); }
  virtual void end_entry() { writer().end_entry(); }

  /// Returns what went wrong afterwards, in tidying up.
  virtual Warnings commit() = 0;

 protected:
  /// That of the current entry.
  virtual ArchiveWriter& writer() = 0;

  void expect(const std::vector<Entry>& entries, Ticker& ticker);

 private:
  std::vector<std::string> order_;
};

/// Saves one file.
class FileSave : public Save {
 public:
  FileSave(const fs::path& path, std::unique_ptr<Framing> framing, Ticker& ticker);

  Warnings commit() override;

 protected:
  ArchiveWriter& writer() override { return writer_; }

  StagedFile file_;
  ArchiveWriter writer_;
};

/// Writes into a new file that nobody else reads yet.
class InPlaceSave : public Save {
 public:
  InPlaceSave(Fd file, const fs::path& name, std::unique_ptr<Framing> framing, Ticker& ticker);

  [[nodiscard]] const std::vector<Entry>& entries() const { return writer_.entries(); }

  Warnings commit() override;

 protected:
  ArchiveWriter& writer() override { return writer_; }

  Fd file_;
  ArchiveWriter writer_;
};

}  // namespace lowtide
