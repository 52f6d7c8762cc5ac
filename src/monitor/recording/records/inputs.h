#pragma once

#include <cstdint>
#include <optional>
#include <string>

/// What the probe reports under --watch-inputs. These are parts of a ProbeMessage.
namespace lowtide {

/// A line that calls a module.
struct ModuleCall {
  std::string module;                 // its class
  std::optional<std::string> line;    // "train.py:41", the innermost in the job's own code
  std::optional<std::string> caller;  // the line that called the function of `line`
  bool in_validation = false;
};

/// The values that one line has passed as one argument of a module, so far.
struct InputRange {
  std::int64_t id = 0;  // a later message may update the range with this id
  ModuleCall call;
  std::string argument;
  std::string kind;        // the same for a module and its copies
  std::string instance;    // tells apart modules of one kind
  std::int64_t depth = 0;  // how many module calls were around this one
  std::int64_t calls = 0;  // that were measured
  std::int64_t values = 0;
  float low = 0;
  float high = 0;
  float mean = 0;
};

/// A call of a module that returned NaN.
struct NanCall {
  ModuleCall call;
  std::optional<std::string> argument;  // that was not finite already
  bool in_weights = false;              // a weight of the module is not finite
  std::int64_t steps = 0;               // before the call
  std::optional<ModuleCall> finite;     // a line of the other phase, whose calls were finite
};

}  // namespace lowtide
