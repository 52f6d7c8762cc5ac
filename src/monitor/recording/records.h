#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "base/os.h"
#include "base/pid.h"
#include "base/units.h"
#include "monitor/recording/records/census.h"
#include "monitor/recording/records/common.h"
#include "monitor/recording/records/endings.h"
#include "monitor/recording/records/gpu.h"
#include "monitor/recording/records/probe.h"
#include "monitor/recording/records/rescue.h"

/// The lines of a recording: the header and the samples are here, and the other kinds in records/.
/// Fields may be added without a new format number, but a stored field never changes its JSON name
/// or meaning. Every `time` counts from the start of the attempt.
namespace lowtide {

inline constexpr std::int64_t recording_format = 1;
inline constexpr const char* recording_file_name = "recording.jsonl";
inline constexpr std::size_t max_ranks = 256;  // per node

/// The first line of each attempt: the command, its settings and the machine.
struct Header {
  std::int64_t format = recording_format;
  std::string lowtide;    // version
  std::string started;    // ISO 8601, UTC
  bool attached = false;  // the job was running already; with `probe`, it called `lowtide.watch()`
  bool notebook = false;  // it did so in a notebook
  bool probe = false;
  bool fix = false;
  bool watch_inputs = false;
  std::optional<std::int64_t> restarts;  // before this attempt
  std::optional<std::string> folder;     // the run's folder, if a rescue may write there
  Pid pid = 0;
  std::vector<std::string> command;
  TextMap settings;  // the environment variables that affect memory
  TextMap system;    // host name, kernel, C library, boot id
  std::int64_t cpus = 0;
  std::optional<Bytes> memory;
  std::optional<Bytes> swap;
  std::optional<Bytes> dev_shm;
  Os os = Os::linux;
};

/// Written when a Python process or the GPU driver reports a version that is not recorded yet.
struct Versions {
  Seconds time = 0;
  TextMap versions;
};

/// The lowest limit on the job, written whenever it changes.
struct MemoryLimit {
  Seconds time = 0;
  Bytes bytes = 0;
  LimitSource source = LimitSource::machine;
};

/// Tells the user of a reading that failed, or of an action that lowtide took.
struct Notice {
  Seconds time = 0;
  std::string text;
};

inline constexpr std::size_t max_source_lines = 1000;  // per attempt

/// The code on a line that another record names. Written once in each attempt.
struct SourceLine {
  std::string location;  // "train.py:41"
  std::string text;
};

// Samples

/// The process tree's anonymous and shared memory, each page counted once. Pages that a forked
/// child still shares count for its parent, so `workers` is only what the workers add.
struct Usage {
  Bytes trainer = 0;
  Bytes workers = 0;
  Bytes other = 0;
  Bytes shared = 0;

  [[nodiscard]] Bytes total() const { return trainer + workers + other + shared; }
};

/// One rank's part of the Usage: its trainer, and that trainer's loader workers.
struct RankUsage {
  std::int64_t rank = 0;
  Bytes trainer = 0;
  Bytes workers = 0;
  Bytes shared = 0;  // mapped by the trainer
  std::int64_t worker_count = 0;
  std::optional<Bytes> gpu;
  std::optional<Bytes> gpu_allocated;
};

/// The whole job at one moment. No sample depends on another, so any can be dropped or lost.
struct Sample {
  Seconds time = 0;
  Place place;
  std::optional<std::string> ended;  // the phase that ended at this moment
  std::optional<std::int64_t> steps;
  std::optional<Counts> counts;  // of phases; given only when they changed

  Usage usage;
  bool estimated = false;           // pages may have been copied since the last page scan
  Bytes peak = 0;                   // the highest total since the previous sample
  std::optional<Place> peak_place;  // if it differs from `place`
  Bytes rss = 0;                    // summed over processes, as `top` shows it
  std::optional<Bytes> pss;
  Bytes file = 0;  // mapped file pages, which the kernel can drop
  std::optional<Bytes> swap;
  std::optional<Bytes> heap_used;  // malloc's figures, summed over the trainers
  std::optional<Bytes> heap_free;
  std::optional<Bytes> gpu;
  std::optional<Bytes> gpu_peak;        // since the previous sample, if above `gpu`
  std::optional<Bytes> gpu_allocated;   // by live tensors
  std::optional<Bytes> allocator_peak;  // the most that torch has reserved; given when it rises
  std::optional<std::int64_t> worker_count;  // if there are workers
  std::optional<Bytes> copied;               // inherited pages that workers have copied on write
  std::optional<std::int64_t> descriptors;   // summed over the trainers
  std::vector<RankUsage> ranks;              // left out of more and more samples as the run goes on

  std::optional<Bytes> available;
  std::optional<Bytes> headroom;  // to the nearest limit, if less than `available`
  std::optional<Bytes> page_cache;
  std::optional<Bytes> dev_shm;
  std::optional<double> pressure_some;
  std::optional<double> pressure_full;
  std::optional<Bytes> commit;  // on Windows: what the job has been granted, used or not
};

struct ProcessSample {
  Seconds time = 0;
  Pid pid = 0;
  Pid parent = 0;
  std::string name;
  Role role = Role::other;
  std::optional<std::int64_t> rank;
  bool gone = false;  // the process has exited, and these are its last readings
  MemorySplit rss;
  std::optional<MemorySplit> pss;  // only just after a page scan
  std::optional<MemorySplit> uss;
  std::optional<Bytes> high_water;
  std::optional<Bytes> swap;
  std::optional<std::int64_t> descriptors;
  std::optional<Bytes> gpu;
  std::optional<Bytes> transferred;  // by read and write calls, since the process started
  std::optional<Bytes> stored;       // read from storage, or written to files on it; likewise
};

struct GpuSample {
  Seconds time = 0;
  std::string uuid;
  std::string name;
  std::optional<Bytes> total;
  std::optional<Bytes> used;
  std::optional<Bytes> job;  // the part of `used` that the job's processes hold
};

using Record = std::variant<Header, Versions, MemoryLimit, Notice, Sample, ProcessSample, GpuSample,
                            ProbeMessage, Ending, Census, Alarm, OomSources, OomKill,
                            ExitConditions, GpuAccount, SourceLine, Height, GpuResidence>;

}  // namespace lowtide
