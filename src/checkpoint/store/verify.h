#pragma once

#include <cstdint>
#include <functional>
#include <string>

#include "checkpoint/formats/archive.h"
#include "checkpoint/io/progress_meter.h"

namespace lowtide {

/// From best to worst.
enum class Health : std::uint8_t { good, unchecked, damaged, unreadable };

struct VerifyResult {
  Health health = Health::good;
  std::string summary;  // one line, which names the file
};

/// Reads the whole archive, and names what is damaged.
VerifyResult verify_archive(Archive archive, ProgressMeter& progress);

/// The same, and for the head of a checkpoint its parts too. Throws CorruptError if one is missing.
VerifyResult verify_with_parts(Archive archive, ProgressMeter& progress);

/// Checks a file, an index with its shards, or every such thing in and below a folder.
void verify_path(const fs::path& path, ProgressMeter& progress,
                 const std::function<void(VerifyResult)>& report);

}  // namespace lowtide
