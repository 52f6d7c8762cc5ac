#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "base/units.h"

/// What the probe reports under `lowtide fit`.
namespace lowtide {

/// A line at which the job's memory depends on values that the simulated GPU never computed.
struct Doubt {
  std::string operation;              // torch's name for it, or "size", "branch" or "loop"
  bool bounded = false;               // the job went on with the most that it could need
  std::string line;                   // the innermost in the job's own code
  std::optional<std::string> within;  // the line of a library that it called

  bool operator==(const Doubt&) const = default;
};

/// How far one process's run on the simulated GPU stands for a real one.
struct Simulation {
  std::optional<std::string> unusable_torch;  // its version, if it is not for CUDA 12 or 13
  std::int64_t updates = 0;                   // by the busiest optimizer
  std::optional<std::string> idle_optimizer;  // the class of one that has not made its state
  bool irregular = false;                     // steps differ in size
  std::optional<Bytes> growth;                // in each step
  Bytes communicators = 0;  // the most that NCCL took of one card, outside torch's allocator
  std::vector<Doubt> doubts;
};

}  // namespace lowtide
