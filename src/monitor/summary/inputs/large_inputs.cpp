#include "monitor/summary/inputs/large_inputs.h"

#include <algorithm>

namespace lowtide {

double element_count(const std::vector<std::int64_t>& shape) {
  double count = 1;
  for (const std::int64_t size : shape) count *= static_cast<double>(size);
  return count;
}

double SeenInput::ratio() const {
  return element_count(input.shape) / std::max(static_cast<double>(input.usual_elements), 1.0);
}

void LargeInputs::add(const ProbeMessage& message) {
  constexpr std::size_t max_inputs = 128;
  if (!message.large_input) return;
  const LargeInput& input = *message.large_input;
  auto known = std::ranges::find_if(inputs_, [&](const SeenInput& seen) {
    return seen.pid == message.pid && seen.input.id == input.id;
  });
  if (known == inputs_.end()) {
    if (inputs_.size() >= max_inputs) {
      inputs_.erase(std::ranges::min_element(inputs_, {}, &SeenInput::ratio));
    }
    known = inputs_.insert(
        inputs_.end(),
        {.pid = message.pid, .rank = message.rank, .from = message.time - input.began_ago});
  }
  known->input = input;
  if (input.ended_ago && !known->to) known->to = message.time - *input.ended_ago;
}

}  // namespace lowtide
