#pragma once

#include <memory>
#include <string>
#include <vector>

#include "formats/archive_writer.h"
#include "store/staged_file.h"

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

  virtual void append(const View& piece, Element as) = 0;
  virtual void end_entry() = 0;

  /// Returns what went wrong afterwards, in tidying up.
  virtual Warnings commit() = 0;

 protected:
  void expect(const std::vector<Entry>& entries, Ticker& ticker);

 private:
  std::vector<std::string> order_;
};

/// Saves one file.
class FileSave : public Save {
 public:
  FileSave(const fs::path& path, std::unique_ptr<Framing> framing, Ticker& ticker);

  void append(const View& piece, Element as) override { writer_.append(piece, as); }
  void end_entry() override { writer_.end_entry(); }
  Warnings commit() override;

 protected:
  StagedFile file_;
  ArchiveWriter writer_;
};

}  // namespace lowtide
