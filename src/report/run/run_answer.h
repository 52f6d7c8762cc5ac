#pragma once

#include <optional>

#include "monitor/diagnose/diagnosis.h"
#include "report/document/document.h"

namespace lowtide {

/// The one answer that a run's report opens with, and what it was made from. A job's death and its
/// cause are one answer.
struct RunAnswer {
  static RunAnswer of(const RunSummary& summary, const Diagnosis& diagnosis);

  Answer answer;
  const Finding* finding = nullptr;  // in the diagnosis, if the answer gives one
  std::optional<Explanation> ending;
  bool tells_ending = false;  // otherwise `ending` is something else that the job went through
};

}  // namespace lowtide
