#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "base/pid.h"
#include "base/units.h"
#include "monitor/recording/records/census.h"
#include "monitor/recording/records/clues.h"
#include "monitor/recording/records/common.h"
#include "monitor/recording/records/endings.h"
#include "monitor/recording/records/gpu.h"
#include "monitor/recording/records/inputs.h"
#include "monitor/recording/records/notebooks.h"
#include "monitor/recording/records/rescue.h"
#include "monitor/recording/records/simulation.h"

/// The messages between the probe and the watcher.
namespace lowtide {

/// A report from the probe in one process. Each holds the whole state, so any can be lost.
struct ProbeMessage {
  Seconds time = 0;  // the watcher fills in `time` and `pid`
  Pid pid = 0;
  std::string event;                  // "start", "mark", "tick", "census", "gpu" or "exit"
  std::optional<std::string> moment;  // set if the process could take a census now; see Holdings
  Role role = Role::other;
  std::optional<std::int64_t> rank;

  std::optional<std::string> phase;
  std::optional<std::string> ended;
  bool marks_validation = false;  // the job has called `lowtide.phase("validation")`
  bool epoch_opening = false;     // a pass over a loader may be an epoch, but has had no step yet
  bool workers_leaving = false;   // the loader's workers exit as soon as the watcher replies
  bool saving = false;
  bool stopping = false;  // the process is ending the job at the watcher's request
  std::optional<std::string> path;
  std::optional<std::string> line;  // the user's, as a validation, save or load begins
  std::int64_t steps = 0;
  Counts counts;

  std::optional<Bytes> heap_used;
  std::optional<Bytes> heap_free;
  std::optional<Bytes> gpu_allocated;
  std::optional<Bytes> gpu_reserved;
  std::optional<Bytes> gpu_peak_reserved;
  std::optional<Bytes> gpu_recent_reserved;  // the peak since the process's previous message
  std::vector<GpuPeak> gpu_peaks;
  std::vector<GpuInUse> gpus;             // recorded only as GpuSamples
  std::optional<std::int64_t> gpu_ooms;   // allocations that have failed, caught or not
  std::optional<GpuAccount> gpu_account;  // recorded apart from its message
  std::optional<Height> height;           // likewise
  TextMap versions;
  std::optional<std::string> fault;  // the probe failed in this process, and has switched off
  std::optional<GpuOom> gpu_oom;
  std::optional<ExceptionInfo> failure;
  std::optional<std::string> notice;  // for the user
  std::optional<RescueReadiness> readiness;
  std::optional<Rescue> rescue;
  std::vector<Fix> fixes;
  std::optional<FirstStep> first_step;
  std::vector<InputRange> input_ranges;
  std::optional<NanCall> nan;
  std::optional<Simulation> simulation;
  std::optional<LargeInput> large_input;
  std::optional<std::string> cell_event;  // a notebook's cell has come to its "begin" or "end"
  std::optional<Inventory> inventory;     // the process reads the recording once it has the reply
  std::optional<Holdings> census;         // the only content of a "census" message
  std::optional<Cell> cell;               // the only content of a "cell" message
};

/// The watcher's reply, which lets the process continue. It is not recorded.
struct ProbeReply {
  bool may_end_job = false;  // the watcher may stop the job, so every save must be reported
  bool stop = false;         // end at the next step
  bool wait = false;         // delay the stop: another process is saving, or finishing its epoch
  std::optional<std::int64_t> last_epoch;  // in this process's own count
  bool started_over = false;  // a restarted job has not resumed: end it now, and save nothing
  std::optional<RescueRequest> rescue;
  bool sigterm = false;    // lowtide has been sent SIGTERM, and so each trainer is to save
  bool is_ending = false;  // the watcher itself has sent SIGTERM, which must not be put off
  std::optional<CensusRequest> census;
};

}  // namespace lowtide
