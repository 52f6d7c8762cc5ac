#pragma once

#include <optional>
#include <vector>

#include "monitor/recording/records.h"

namespace lowtide {

/// The product of a tensor's sizes, as a double so that it cannot overflow.
double element_count(const std::vector<std::int64_t>& shape);

/// A large input as its process last reported it, and when the job worked on it.
struct SeenInput {
  LargeInput input;
  Pid pid = 0;
  std::optional<std::int64_t> rank;
  Seconds from = 0;
  std::optional<Seconds> to;  // nothing if its step never ended

  /// How many times as large as the usual inputs it is.
  [[nodiscard]] double ratio() const;
};

/// The large inputs of a run, in bounded memory: if there are too many, the largest are kept.
class LargeInputs {
 public:
  void add(const ProbeMessage& message);

  [[nodiscard]] const std::vector<SeenInput>& all() const { return inputs_; }

 private:
  std::vector<SeenInput> inputs_;
};

}  // namespace lowtide
