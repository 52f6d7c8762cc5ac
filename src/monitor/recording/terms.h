#pragma once

#include <cstdint>
#include <optional>
#include <string>

/// What several kinds of record speak of.
namespace lowtide {

enum class Role : std::uint8_t { other, trainer, worker };
enum class LimitSource : std::uint8_t { machine, cgroup, flag };

/// Where the job was at some moment.
struct Place {
  std::optional<std::string> phase;
  std::int64_t epoch = 0;  // from 1; a validation or a save belongs to the epoch before it

  bool operator==(const Place&) const = default;
};

}  // namespace lowtide
