#pragma once

#include <optional>

#include "monitor/recording/records.h"

namespace lowtide {

/// Chooses the cell of a notebook in which to look for steady growth. Across cells, memory rises as
/// the user loads one thing after another, and that says nothing of what is to come.
class Cells {
 public:
  struct Span {
    Seconds from = 0;
    Seconds to = 0;
    bool trains = false;
    bool has_ended = true;
  };

  /// `last_step` may be of a script that the cell has started.
  void add(const ProbeMessage& message, std::optional<Seconds> last_step);

  [[nodiscard]] bool are_followed() const { return are_followed_; }

  /// The cell that is still running at `now`, or else the last that trained, or else a long one.
  /// Nothing if all were too brief to show growth.
  [[nodiscard]] std::optional<Span> main_cell(Seconds now) const;

  /// From the start of the latest cell until `now`.
  [[nodiscard]] Span latest_cell(Seconds now) const {
    return {.from = began_, .to = now, .has_ended = false};
  }

 private:
  bool are_followed_ = false;
  bool is_running_ = false;
  Seconds began_ = 0;  // the latest cell
  std::int64_t steps_before_ = 0;
  std::int64_t epochs_before_ = 0;
  std::optional<Span> main_;
};

}  // namespace lowtide
