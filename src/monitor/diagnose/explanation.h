#pragma once

#include <optional>

#include "monitor/diagnose/cause.h"
#include "monitor/diagnose/endings/evidence.h"
#include "monitor/summary/run_summary.h"

namespace lowtide {

/// When an exception was raised.
struct RaiseTime {
  Seconds time = 0;
  bool is_phase_inferred = false;  // from a phase that ended just before
};

/// The job's memory in its last sample.
struct LastReading {
  Bytes total = 0;
  std::optional<Bytes> room;
};

/// Why a job ended as it did, or what it survived. report/endings/ puts it into words.
struct Explanation {
  EndingCause cause = EndingCause::exception;
  Confidence confidence = Confidence::confirmed;
  bool fatal = true;  // the cause is what ended the job

  evidence::OfEnding evidence;  // what is particular to the kind of ending

  // Evidence that several kinds share.
  std::optional<Victim> victim;
  std::optional<Place> place;
  std::optional<OomKill> kill;
  std::optional<ExceptionInfo> failure;
  RaiseTime raised;  // of `failure`
  std::optional<GpuOom> gpu_oom;
  std::optional<DescriptorUse> descriptors;
  std::optional<LastReading> last_reading;

  // What else the job went through, unless it is the cause.
  std::optional<evidence::SurvivedKill> survived_kill;
  std::optional<Thrashing> thrashing;
};

}  // namespace lowtide
