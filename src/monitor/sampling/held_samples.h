#pragma once

#include <utility>
#include <vector>

#include "monitor/sampling/journal.h"

namespace lowtide {

/// A sample taken during a survey waits here for its correction, so that the job does not have to.
class HeldSamples {
 public:
  explicit HeldSamples(Journal& journal) : journal_(journal) {}

  /// Releases them all anyway if they have become too many or too old.
  void hold(Sample sample, Recorder::Reason reason);

  /// Moves each by as much as the survey moved the estimate.
  void correct(const Usage& before, const Usage& after, std::optional<Bytes> copied);

  void release();

 private:
  Journal& journal_;
  std::vector<std::pair<Sample, Recorder::Reason>> held_;
};

}  // namespace lowtide
