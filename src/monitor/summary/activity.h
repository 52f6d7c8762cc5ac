#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <string_view>

#include "monitor/recording/records.h"

namespace lowtide {

/// What a process was making, as far as the names in its stack tell.
enum class Activity : std::uint8_t {
  unknown,
  importing,
  model,  // building one, or loading one whole, as `from_pretrained` does
  load,   // of a checkpoint
  save,
  cast,  // or a move between devices
  copy,
  concatenation,
  data,   // reading a file into memory
  array,  // a new tensor or array
  forward,
  backward,
  optimizer,
};

/// Scripts rely on these ids, so none may change.
constexpr auto enum_names(Activity /*tag*/) {
  return std::to_array<std::string_view>({"unknown", "import", "model", "load", "save", "cast",
                                          "copy", "concatenation", "data", "array", "forward",
                                          "backward", "optimizer"});
}

Activity activity_of(std::span<const StackFrame> stack);
Activity activity_of(const Height& height);

/// Whether the activity joins, copies, casts or saves what the process already has.
bool makes_a_copy(Activity activity);

/// Whether the frame is a constructor's, a lambda's or a comprehension's. Its caller's line says
/// more about what is made.
bool is_part_of_callers_statement(const StackFrame& frame);

/// Whether the thread is sleeping, waiting or printing, so that what grew came before.
bool is_idle(std::span<const StackFrame> stack);

/// Whether the thread is idle on a line of the job's own. A library's call may wait and still be
/// making something.
bool is_own_line_idle(std::span<const StackFrame> stack);

/// Whether the process makes a copy, outside any loop.
bool is_one_off_copy(std::span<const StackFrame> stack);

/// Whether the process is importing, or is building or loading a model outside any loop.
bool is_setting_up(const Height& height);

/// Whether the process is running a model, or is in a loop outside any constructor.
bool is_at_work(const Height& height);

}  // namespace lowtide
