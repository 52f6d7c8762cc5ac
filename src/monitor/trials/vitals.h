#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "monitor/diagnose/verdict.h"

namespace lowtide::isolate {

enum class Device : std::uint8_t { ram, gpu };

/// How memory moved after warm-up. A constant cost is no part of it.
struct Slope {
  /// How far it would rise over the stretch that `other` covers, by the best clock that both have.
  [[nodiscard]] double rise_over(const Slope& other) const;

  /// Whether the job stood still here, though it trained in `other`. Then no growth proves nothing.
  [[nodiscard]] bool is_idle_beside(const Slope& other) const {
    return epochs == 0 && steps == 0 && (other.epochs > 0 || other.steps > 0);
  }

  /// How far off `rise` may be.
  [[nodiscard]] double error() const { return 2 * noise; }

  double rise = 0;
  double noise = 0;  // the standard deviation of one reading
  bool steady = false;
  double epochs = 0;  // zero if the readings are not the ends of epochs
  double steps = 0;
  Seconds seconds = 0;
};

struct PhaseHigh {
  Bytes peak = 0;
  std::optional<Bytes> spike;  // above the level before; of validations, saves and loads
};

/// What two runs are compared by.
struct Vitals {
  static Vitals of(const RunSummary& summary) { return of(summary, diagnose(summary)); }

  /// The figures are the account's, and the findings may be those of other nodes too.
  static Vitals of(const RunSummary& summary, const Verdict& verdict);

  /// It ended as asked, or by itself with success.
  [[nodiscard]] bool has_succeeded() const;

  [[nodiscard]] const std::optional<Slope>& slope_on(Device device) const {
    return device == Device::gpu ? gpu_slope : slope;
  }

  Ending ending;
  std::optional<Device> ran_out_of;
  Seconds duration = 0;  // this and the next two cover all attempts
  std::int64_t epochs = 0;
  std::optional<Bytes> peak;
  std::optional<Bytes> gpu_peak;
  std::optional<Slope> slope;  // nothing if the run is too short to judge
  std::optional<Slope> gpu_slope;
  std::map<std::string, PhaseHigh> phases;
  std::vector<Finding> findings;  // the largest problem first
};

inline Device device_of(const Finding& finding) {
  return finding.on_gpu ? Device::gpu : Device::ram;
}

inline bool is_problem(const Finding& finding) {
  return finding.severity == Severity::problem;
}

/// Whether it comes with a measured pace.
inline bool is_growth(const Finding& finding) {
  return finding.bytes_per_second.has_value();
}

/// Whether it is of a kind that piles up, though the run may be too short to give the pace.
bool accumulates(const Finding& finding);

/// Whether findings of two runs have one cause and one holder.
bool is_same(const Finding& a, const Finding& b);

}  // namespace lowtide::isolate
