#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "monitor/diagnose/cause.h"
#include "monitor/diagnose/causes/evidence.h"
#include "monitor/summary/run_summary.h"

/// One struct for each kind of ending, with the facts particular to it. Facts that several kinds
/// share are in Explanation.
namespace lowtide::evidence {

/// The last burst of OOM kills that hit the job.
struct Kills {
  OomKill first;
  std::int64_t victim_count = 1;  // in the whole attempt
  Victim other_victim;            // if there were several
};

struct FatalKill {
  Kills kills;
  std::optional<std::int64_t> exit_code;      // of the job, unless its first process was the victim
  std::optional<std::string> exception_type;  // that the job raised before it exited
};

struct SurvivedKill {
  Kills kills;
  bool job_went_on = false;  // unknown if the recording stops without an ending
};

/// The recording stops without an ending.
struct LostRecording {
  Place place;
  Seconds time = 0;
  PostMortem post_mortem;
  bool kills_whole_group = false;  // memory.oom.group is set
  std::string boot_id;
};

/// What the kernel's log or its counter showed, in a run where no OOM kill was tied to the job.
struct KernelRecord {
  static KernelRecord of(const RunSummary& summary);

  OomSources sources;
  std::int64_t other_kills = 0;
  bool covers_whole_run = false;
  std::string boot_id;
};

/// Something sent SIGKILL, and nothing shows what.
struct UnattributedKill {
  /// `vanished`: a process that watched itself is gone, and only its parent learnt how.
  enum class Sign : std::uint8_t { signal, exit_code, exception, vanished };

  Sign sign = Sign::signal;
  std::optional<KernelRecord> kernel;
};

struct GpuExhausted {
  std::vector<Holder> holders;          // of device memory, the largest first
  bool is_fragmented = false;           // enough was reserved, but in pieces
  std::optional<Bytes> held_by_others;  // outside this process's torch, if that is much
  std::optional<Cause> cause;           // of the finding, if an account of the device gave one
};

/// Shown by the Explanation's exception, by SIGBUS, or else only by when the job failed.
struct FullShm {
  bool raised_sigbus = false;
  std::optional<ShmUse> dev_shm;
};

struct BusError {
  std::optional<ShmUse> dev_shm;
};

struct DescriptorsExhausted {
  bool is_near_limit = false;  // otherwise unwinding closed descriptors before they were counted
};

struct UncaughtException {
  bool is_refused_allocation = false;
};

/// Windows refused memory: RAM and the page file could not back it.
struct CommitExhausted {
  std::optional<Bytes> requested;
  std::optional<Bytes> ram;
};

using OfEnding =
    std::variant<FatalKill, SurvivedKill, LostRecording, UnattributedKill, GpuExhausted, FullShm,
                 BusError, DescriptorsExhausted, UncaughtException, Thrashing, CommitExhausted>;

}  // namespace lowtide::evidence

namespace lowtide {

/// The job's memory in its last sample.
struct LastReading {
  Bytes total = 0;
  std::optional<Bytes> room;
};

/// Why a job ended as it did, or what it survived. report/findings/ puts it into words.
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
  Seconds failure_time = 0;
  bool is_phase_inferred = false;  // from a phase that ended just before the failure
  std::optional<GpuOom> gpu_oom;
  std::optional<DescriptorUse> descriptors;
  std::optional<LastReading> last_reading;
  std::optional<CommitUse> commit;  // if it is the cause, or was near its limit as the job failed
  Wording wording;

  // What else the job went through, unless it is the cause.
  std::optional<evidence::SurvivedKill> survived_kill;
  std::optional<Thrashing> thrashing;
};

/// Nothing if the summary's outcome says all that is known.
std::optional<Explanation> explain_ending(const RunSummary& summary);

}  // namespace lowtide
