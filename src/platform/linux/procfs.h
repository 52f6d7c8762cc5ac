#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "platform/file.h"
#include "platform/machine.h"
#include "platform/process.h"

/// Helpers and parsers that the readers of /proc and /sys share.
namespace lowtide {

/// /proc/PID/`name`
fs::path proc_path(const Process& process, const char* name);

/// Empty if the file cannot be read, so that parsing it yields no readings.
std::string read_or_empty(const fs::path& path);

/// Reads a short kernel file again from its start, in a single system call. Empty on failure.
std::string reread(const File& file);

/// For a file that holds a single integer.
std::optional<std::int64_t> read_integer(const fs::path& path);

/// The entries of a /proc folder that are numbers, ascending. Nothing if it cannot be listed.
std::optional<std::vector<int>> numbered_entries(const fs::path& folder);

/// Parses /proc/pressure/memory, or a cgroup's memory.pressure.
std::optional<MemoryPressure> parse_pressure(std::string_view text);

/// Parses "major:minor".
std::optional<std::uint64_t> parse_device(std::string_view text, int base);

struct Mount {
  std::uint64_t device = 0;
  fs::path source_root;  // the folder of the file system that is mounted
  fs::path point;
  std::string type;
  std::string options;
};

std::vector<Mount> read_mounts(const fs::path& mountinfo);

}  // namespace lowtide
