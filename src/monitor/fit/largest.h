#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <optional>

#include "base/units.h"

/// The search of `lowtide fit --largest`.
namespace lowtide::fit {

/// The file in a run's folder where the probe lists the job's allocations, if it is asked to.
inline constexpr const char* trace_file_name = "allocations";

/// The most runs that a search takes if the job's shapes are fixed.
inline constexpr int promised_runs = 5;

struct Range {
  std::int64_t low = 0;
  std::int64_t high = 0;
};

/// What one run showed.
struct Observation {
  enum class Result : std::uint8_t {
    fits,
    too_large,
    untested,  // with spare memory, it reserved more than the card has: less might have done
    failed,    // for another reason than memory, or with an answer that cannot be trusted
  };

  Result result = Result::failed;
  Bytes allocated = 0;  // at the peak, or as far as the job came
  std::filesystem::path folder;
  Bytes outside = 0;  // the part of the room, and of `allocated`, that NCCL takes
};

/// Runs the job with `value`. With `spare`, no allocation fails, so the run is seen whole.
using RunValue = std::function<Observation(std::int64_t value, bool spare)>;

struct Largest {
  std::optional<std::int64_t> value;  // a run with it fitted
  /// The next value did not fit, or is out of range. With no `value`, the lowest did not fit.
  bool is_confirmed = false;
};

/// `room` is what torch's allocator can reserve on each card.
Largest find_largest(Range range, Bytes room, const RunValue& run);

}  // namespace lowtide::fit
