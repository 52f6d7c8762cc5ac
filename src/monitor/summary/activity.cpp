#include "monitor/summary/activity.h"

#include <algorithm>

#include "base/text.h"

namespace lowtide {
namespace {

/// Functions that show an activity, when they are in a module whose name begins with `library`.
struct Sign {
  Activity activity;
  std::string_view library;
  std::string_view functions;  // separated by spaces
};

constexpr auto signs = std::to_array<Sign>({
    {Activity::model, "", "from_pretrained from_config from_single_file create_model"},
    {Activity::model, "", "load_from_checkpoint"},
    {Activity::load, "torch.serialization", "load"},
    {Activity::load, "safetensors", "load load_file load_model"},
    {Activity::load, "", "load_state_dict get_tensor"},
    {Activity::save, "torch.serialization", "save"},
    {Activity::save, "safetensors", "save save_file save_model"},
    {Activity::save, "", "save_pretrained save_checkpoint save_state"},
    {Activity::cast, "", "to float double half bfloat16 cpu astype tolist to_dense toarray"},
    {Activity::copy, "", "deepcopy clone copy contiguous repeat"},
    {Activity::concatenation, "", "cat concat concatenate stack vstack hstack pad_sequence"},
    {Activity::concatenation, "", "nested_concat"},
    {Activity::concatenation, "numpy", "append"},
    {Activity::data, "", "read_csv read_parquet read_json read_table loadtxt genfromtxt fromfile"},
    {Activity::data, "", "read readlines read_text read_bytes load loads"},
    {Activity::array, "", "zeros ones empty full rand randn zeros_like ones_like empty_like"},
    {Activity::array, "", "array asarray tensor bytearray"},
    {Activity::backward, "torch.", "backward"},
    {Activity::optimizer, "torch.optim.", "step"},
    {Activity::forward, "", "forward generate"},
});

Activity sign_in(std::string_view library, std::string_view function) {
  for (const Sign& sign : signs) {
    if (library.starts_with(sign.library) &&
        std::ranges::count(split(sign.functions, " "), function) > 0) {
      return sign.activity;
    }
  }
  return Activity::unknown;
}

/// "__init__", for a frame in "Linear.__init__". Empty at the top level of a module.
std::string_view short_name(const StackFrame& frame) {
  if (!frame.function) return {};
  return std::string_view(*frame.function).substr(frame.function->rfind('.') + 1);
}

bool is_repeated(std::span<const StackFrame> stack) {
  return std::ranges::any_of(stack, [](const StackFrame& frame) {
    return frame.in_loop && !is_part_of_callers_statement(frame);
  });
}

}  // namespace

/// The outermost sign counts: `from_pretrained` also reads, casts and copies.
Activity activity_of(std::span<const StackFrame> stack) {
  for (const StackFrame& frame : stack) {
    Activity found = Activity::unknown;
    if (frame.builds_model) {
      found = Activity::model;
    } else if (frame.library) {
      found = sign_in(*frame.library, short_name(frame));
    } else if (short_name(frame) == "forward") {
      found = Activity::forward;
    }
    if (found == Activity::unknown && frame.call) found = sign_in("", *frame.call);
    if (found != Activity::unknown) return found;
  }
  return Activity::unknown;
}

Activity activity_of(const Height& height) {
  return height.importing ? Activity::importing : activity_of(height.stack);
}

bool is_part_of_callers_statement(const StackFrame& frame) {
  return frame.builds_model || short_name(frame).starts_with('<');
}

bool is_idle(std::span<const StackFrame> stack) {
  constexpr std::array idle_calls{"sleep", "print", "acquire", "wait", "poll", "select"};
  return !stack.empty() && std::ranges::count(idle_calls, stack.back().call.value_or("")) > 0;
}

bool is_own_line_idle(std::span<const StackFrame> stack) {
  return is_idle(stack) && !stack.back().library;
}

bool makes_a_copy(Activity activity) {
  using enum Activity;
  return activity == concatenation || activity == cast || activity == copy || activity == save;
}

bool is_one_off_copy(std::span<const StackFrame> stack) {
  return makes_a_copy(activity_of(stack)) && !is_repeated(stack);
}

bool is_setting_up(const Height& height) {
  const Activity activity = activity_of(height);
  const bool makes_weights =
      activity == Activity::model || activity == Activity::load || activity == Activity::cast;
  return height.importing || (makes_weights && !is_repeated(height.stack));
}

bool is_at_work(const Height& height) {
  const auto constructor = std::ranges::find_if(height.stack, [](const StackFrame& frame) {
    return !frame.library && short_name(frame) == "__init__";
  });
  return activity_of(height) == Activity::forward ||
         (!height.importing && is_repeated({height.stack.begin(), constructor}));
}

}  // namespace lowtide
