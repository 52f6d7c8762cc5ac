#pragma once

#include <sys/types.h>

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "platform/file.h"

namespace lowtide::host {

struct Mount {
  dev_t device = 0;
  fs::path source_root;  // the folder of the file system that is mounted
  fs::path point;
  std::string type;
  std::string options;
};

std::vector<Mount> read_mounts(const fs::path& mountinfo);

/// Reads "major:minor".
std::optional<dev_t> parse_device(std::string_view text, int base);

}  // namespace lowtide::host
