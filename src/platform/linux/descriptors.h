#pragma once

#include <compare>
#include <cstdint>
#include <map>
#include <optional>
#include <vector>

#include "base/pid.h"
#include "base/units.h"
#include "platform/file.h"

namespace lowtide::host {

struct FileId {
  dev_t device = 0;
  ino_t inode = 0;

  auto operator<=>(const FileId&) const = default;
};

/// Shared memory objects, and the bytes that each occupies.
using Segments = std::map<FileId, Bytes>;

/// Adds the shared memory that the process holds open to `segments`, and counts its descriptors.
/// A batch waiting in a loader's queue is in nobody's RSS: this is the only way to see it.
std::optional<std::int64_t> scan_descriptors(const fs::path& root, Pid pid, Segments& segments);

struct Output {
  fs::path path;
  Bytes size = 0;
  Seconds idle = 0;  // since it was last written
};

/// The regular files that the process has open for writing, other than stdout and stderr.
std::vector<Output> read_outputs(const fs::path& root, Pid pid);

}  // namespace lowtide::host
