#pragma once

#include <cstdint>
#include <functional>
#include <vector>

#include "monitor/trials/variant.h"

namespace lowtide::isolate {

enum class Answer : std::uint8_t { shown, absent, unknown };

/// Says whether a variant has the problem. None is asked twice.
using Oracle = std::function<Answer(Variant)>;

struct Blame {
  [[nodiscard]] Variant culprits() const;

  bool is_in_minimal = false;  // so no input is to blame
  std::vector<Variant> sets;   // each brings the problem back, and needs all of its inputs
  Variant undecided;           // inconclusive runs leave these neither blamed nor cleared
  bool is_smallest = true;     // false if there were too many smaller sets to try
  bool is_cured = false;       // the original was seen to be free of it without the culprits
};

/// Which inputs bring back a problem that `original` has. It asks about the minimal variant first,
/// and takes it that restoring an input never cures. No I/O.
Blame search(Variant original, const Oracle& oracle);

}  // namespace lowtide::isolate
