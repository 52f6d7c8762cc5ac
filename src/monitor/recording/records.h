#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "base/memory_split.h"
#include "base/pid.h"
#include "base/units.h"
#include "monitor/recording/actions.h"
#include "monitor/recording/census.h"
#include "monitor/recording/evidence.h"
#include "monitor/recording/terms.h"

/// The lines of a recording; docs/formats.md lists their types. Fields may be added without a new
/// format number, but never renamed or given another meaning. Every `time` counts from the start.
namespace lowtide {

inline constexpr std::int64_t recording_format = 1;
inline constexpr std::int64_t probe_protocol = 1;
inline constexpr const char* recording_file_name = "recording.jsonl";

using Counts = std::map<std::string, std::int64_t>;
using TextMap = std::map<std::string, std::string>;

enum class Outcome : std::uint8_t {
  lost,
  running,
  exited,
  stopped,
  killed,
  over_limit,
  rescued,
  oom_killed,
  gpu_oom
};

/// The first line of each attempt: what a maintainer would ask a reporter.
struct Header {
  std::int64_t format = recording_format;
  std::string lowtide;
  std::string started;  // ISO 8601, UTC
  bool attached = false;
  bool probe = false;
  bool fix = false;
  std::optional<std::int64_t> restarts;  // before this attempt
  std::optional<std::string> folder;     // the run's, if a rescue may write there
  Pid pid = 0;
  std::vector<std::string> command;
  TextMap settings;  // the environment variables that bear on memory
  TextMap system;    // host name, kernel, C library, boot id
  std::int64_t cpus = 0;
  std::optional<Bytes> memory;
  std::optional<Bytes> swap;
  std::optional<Bytes> dev_shm;
};

/// Written when a Python process or the GPU driver tells of a version that is new.
struct Versions {
  Seconds time = 0;
  TextMap versions;
};

/// The lowest limit on the job, written whenever it changes.
struct Limit {
  Seconds time = 0;
  Bytes bytes = 0;
  LimitSource source = LimitSource::machine;
};

/// Something that could not be read, or that lowtide did.
struct Notice {
  Seconds time = 0;
  std::string text;
};

/// The tree's anonymous and shared memory, each page counted once. Pages that a forked child still
/// shares count for its parent, so `workers` is what the workers add.
struct Usage {
  Bytes trainer = 0;
  Bytes workers = 0;
  Bytes other = 0;
  Bytes shared = 0;

  [[nodiscard]] Bytes total() const { return trainer + workers + other + shared; }
};

/// One rank's part of that: its trainer, and the loader workers under it.
struct RankUsage {
  std::int64_t rank = 0;
  Bytes trainer = 0;
  Bytes workers = 0;
  Bytes shared = 0;  // as much as the trainer maps
  std::int64_t worker_count = 0;
  std::optional<Bytes> gpu;
  std::optional<Bytes> gpu_allocated;
};

inline constexpr std::size_t most_ranks = 256;  // of one node

/// The whole job at one moment. A sample stands alone, so any can be dropped or lost.
struct Sample {
  Seconds time = 0;
  Place place;
  std::optional<std::string> ended;  // the phase that ended at this moment
  std::optional<std::int64_t> steps;
  std::optional<Counts> counts;  // of phases; given only when they changed

  Usage usage;
  bool estimated = false;  // pages may have been copied since the page tables were last read
  Bytes peak = 0;          // the highest total since the sample before
  std::optional<Place> peak_place;  // where, if not at `place`
  Bytes rss = 0;                    // summed over processes, as `top` would have it
  std::optional<Bytes> pss;
  Bytes file = 0;  // mapped file pages, which the kernel can drop
  std::optional<Bytes> swap;
  std::optional<Bytes> heap_used;  // malloc's figures, summed over the trainers
  std::optional<Bytes> heap_free;
  std::optional<Bytes> gpu;
  std::optional<Bytes> gpu_peak;             // since the sample before, if above `gpu`
  std::optional<Bytes> gpu_allocated;        // by live tensors
  std::optional<std::int64_t> worker_count;  // if there are any
  std::optional<Bytes> copied;               // inherited pages that workers have made their own
  std::optional<std::int64_t> descriptors;   // summed over the trainers
  std::vector<RankUsage> ranks;              // in ever fewer samples as the run goes on

  std::optional<Bytes> available;
  std::optional<Bytes> headroom;  // to the nearest limit, if less than `available`
  std::optional<Bytes> page_cache;
  std::optional<Bytes> dev_shm;
  std::optional<double> pressure_some;
  std::optional<double> pressure_full;
};

struct ProcessSample {
  Seconds time = 0;
  Pid pid = 0;
  Pid parent = 0;
  std::string name;
  Role role = Role::other;
  std::optional<std::int64_t> rank;
  bool gone = false;  // it has ended, and these were its last figures
  MemorySplit rss;
  std::optional<MemorySplit> pss;  // only when just measured
  std::optional<MemorySplit> uss;
  std::optional<Bytes> high_water;
  std::optional<Bytes> swap;
  std::optional<std::int64_t> descriptors;
  std::optional<Bytes> gpu;
  std::optional<Bytes> transferred;  // by read and write calls, in all its life
};

struct GpuSample {
  Seconds time = 0;
  std::string uuid;
  std::string name;
  std::optional<Bytes> total;
  std::optional<Bytes> used;
  std::optional<Bytes> job;  // the part of `used` that the job's processes hold
};

/// What the probe in one process says. Each message holds the whole state, so none is essential.
struct ProbeMessage {
  Seconds time = 0;  // this and `pid` are filled in by the watcher
  Pid pid = 0;
  std::int64_t protocol = probe_protocol;
  std::string event;                  // "start", "mark", "tick", "census" or "exit"
  std::optional<std::string> moment;  // the process could take a census now: see Holdings
  Role role = Role::other;
  std::optional<std::int64_t> rank;

  std::optional<std::string> phase;
  std::optional<std::string> ended;
  bool epoch_opening = false;    // a pass looks like an epoch, but has no step yet to count it
  bool workers_leaving = false;  // the loader's workers end as soon as the watcher replies
  bool saving = false;
  bool stopping = false;  // it is ending the job because the watcher asked
  std::optional<std::string> path;
  std::int64_t steps = 0;
  Counts counts;

  std::optional<Bytes> heap_used;
  std::optional<Bytes> heap_free;
  std::optional<Bytes> gpu_allocated;
  std::optional<Bytes> gpu_reserved;
  std::optional<Bytes> gpu_peak_reserved;
  TextMap versions;
  std::optional<std::string> fault;  // the probe failed in this process, and has switched off
  std::optional<GpuOom> gpu_oom;
  std::optional<Failure> failure;
  std::optional<std::string> notice;  // for the user
  std::optional<Readiness> readiness;
  std::optional<Rescue> rescue;
  std::vector<Fix> fixes;
  std::optional<Holdings> census;  // all that a "census" message has
};

/// Who held a process's memory at one moment.
struct Census {
  Seconds time = 0;
  Pid pid = 0;
  Role role = Role::other;
  std::optional<std::int64_t> rank;
  std::int64_t epoch = 0;
  Bytes level = 0;  // its anonymous memory; unless it is a worker, shared and GPU memory too
  Bytes rise = 0;   // without shared memory, since the last step, or the load's or worker's start
  Holdings holdings;
};

/// The watcher's answer, which lets the process go on.
struct ProbeReply {
  std::int64_t protocol = probe_protocol;
  bool guarded = false;  // the job may be ended, so the watcher must hear of every save
  bool stop = false;     // end at the next step
  bool wait = false;     // but not yet: another process is saving, or has its epoch to finish
  std::optional<std::int64_t> last_epoch;  // in this process's own count
  std::optional<RescueOrder> rescue;
  std::optional<CensusOrder> census;
};

struct Ending {
  Seconds time = 0;
  Outcome outcome = Outcome::lost;
  std::optional<std::int64_t> exit_code;
  std::optional<std::int64_t> signal;
};

using Record = std::variant<Header, Versions, Limit, Notice, Sample, ProcessSample, GpuSample,
                            ProbeMessage, Ending, Census, Alarm, Lookout, OomKill, Inquest>;

}  // namespace lowtide
