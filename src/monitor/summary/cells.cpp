#include "monitor/summary/cells.h"

namespace lowtide {
namespace {

constexpr Seconds min_cell_duration = 2.5;
constexpr std::int64_t min_cell_epochs = 4;

std::int64_t epochs_in(const ProbeMessage& message) {
  const auto found = message.counts.find("epoch");
  return found == message.counts.end() ? 0 : found->second;
}

}  // namespace

void Cells::add(const ProbeMessage& message, std::optional<Seconds> last_step) {
  if (message.cell_event == "begin") {
    are_followed_ = is_running_ = true;
    began_ = message.time;
    steps_before_ = message.steps;
    epochs_before_ = epochs_in(message);
  } else if (message.cell_event == "end" && is_running_) {
    const bool has_epochs = epochs_in(message) >= epochs_before_ + min_cell_epochs;
    const bool trains = message.steps > steps_before_ || last_step > began_;
    const Span cell{began_, message.time, trains || has_epochs};
    const Span rival = main_.value_or(Span{});
    const Seconds duration = cell.to - cell.from;
    const bool is_long = !rival.trains && duration > (rival.to - rival.from) / 2;
    if (has_epochs || (duration >= min_cell_duration && (trains || is_long))) main_ = cell;
    is_running_ = false;
  }
}

std::optional<Cells::Span> Cells::main_cell(Seconds now) const {
  return is_running_ && now - began_ >= min_cell_duration ? latest_cell(now) : main_;
}

}  // namespace lowtide
