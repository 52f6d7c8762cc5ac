#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "monitor/diagnose/trends/trend.h"
#include "monitor/summary/run_summary.h"

namespace lowtide {

using Measure = std::function<std::optional<Bytes>(const Row&)>;

/// The part of a run in which like can be compared with like: the ends of epochs after warm-up,
/// or, where there are too few, the lowest readings over time after start-up.
struct Window {
  /// Nothing if the run is too short to judge.
  static std::optional<Window> of(const RunSummary& summary);

  /// For growth that starts late. Nothing if it would be too short.
  [[nodiscard]] std::optional<Window> second_half() const;

  /// Per epoch if `by_epoch`, else per second. Nothing if most of the readings are missing.
  [[nodiscard]] std::optional<Trend> trend(const Measure& measure) const;

  [[nodiscard]] Seconds duration() const { return rows.back().time - rows.front().time; }
  [[nodiscard]] bool is_brief() const;         // so that warm-up could fill it
  [[nodiscard]] std::string describe() const;  // "epochs 3 to 16"

  bool by_epoch = false;
  std::vector<Row> rows;

  struct Pause {
    Seconds from = 0;
    Seconds to = 0;
  };
  std::vector<Pause> pauses;  // for censuses, in which the job could not grow

 private:
  [[nodiscard]] double position_of(const Row& row) const;
};

}  // namespace lowtide
