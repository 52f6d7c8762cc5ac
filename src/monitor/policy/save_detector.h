#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <span>

#include "base/units.h"
#include "platform/process.h"

namespace lowtide {

/// Signs of a save, from the weakest: some file has just been written to, an open file is named
/// like a checkpoint, or a file is growing fast.
enum class Writing : std::uint8_t { no, recently, checkpoint_open, fast };

/// Infers from a job's open files the saves that the probe cannot see: pickle, a BytesIO that is
/// written out later, or any save in a job with no probe.
class SaveDetector {
 public:
  Writing update(std::span<const OutputFile> files, Seconds now);

  /// The latest file to give the strongest sign.
  [[nodiscard]] const std::filesystem::path& likeliest_file() const { return likeliest_file_; }

 private:
  struct FileState {
    Bytes size = 0;
    bool grew = false;  // in the interval before
  };

  std::map<std::filesystem::path, FileState> baseline_;
  Seconds baseline_time_ = 0;
  std::filesystem::path likeliest_file_;
};

}  // namespace lowtide
