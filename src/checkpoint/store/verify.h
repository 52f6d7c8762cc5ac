#pragma once

#include <cstdint>
#include <functional>
#include <string>

#include "checkpoint/formats/archive.h"
#include "checkpoint/io/ticker.h"

namespace lowtide {

/// From best to worst.
enum class Health : std::uint8_t { good, unchecked, damaged, unreadable };

struct Checkup {
  Health health = Health::good;
  std::string summary;  // one line, which names the file
};

/// Reads the whole archive, and names what is damaged.
Checkup verify_archive(Archive archive, Ticker& ticker);

/// The same, and for the head of a checkpoint its parts too. Throws CorruptError if one is missing.
Checkup verify_with_parts(Archive archive, Ticker& ticker);

/// Checks a file, an index with its shards, or every such thing in and below a folder.
void verify_path(const fs::path& path, Ticker& ticker, const std::function<void(Checkup)>& report);

}  // namespace lowtide
