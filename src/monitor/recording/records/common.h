#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>

/// The parts that many kinds of record share.
namespace lowtide {

using Counts = std::map<std::string, std::int64_t>;
using TextMap = std::map<std::string, std::string>;

enum class Role : std::uint8_t { other, trainer, worker };

enum class LimitSource : std::uint8_t { machine, cgroup, flag, cgroup_high };

/// Where the job was in its training.
struct Place {
  std::optional<std::string> phase;
  std::int64_t epoch = 0;  // from 1; a validation or a save belongs to the epoch before it

  bool operator==(const Place&) const = default;
};

}  // namespace lowtide
