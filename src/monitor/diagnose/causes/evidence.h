#pragma once

#include <algorithm>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "base/units.h"
#include "monitor/diagnose/cause.h"
#include "monitor/diagnose/gpu/suspects.h"
#include "monitor/recording/records.h"

/// One struct for each way in which a cause can show itself, with the numbers particular to it.
/// Numbers that several causes share are in Finding. A rate is per epoch if the finding's growth
/// was measured by epoch, and otherwise per second.
namespace lowtide::evidence {

/// Ties a struct to the cause that it is evidence for.
template <Cause id>
struct For {
  static constexpr Cause cause = id;
};

struct CountChange {
  std::int64_t from = 0;
  std::int64_t to = 0;
};

struct ShmUse {
  Bytes used = 0;
  Bytes size = 0;
};

// The trainer's memory

struct RetainedGraph : For<Cause::retained_graph> {
  bool trains = true;          // the job has called `backward`
  std::vector<Holder> others;  // that keep graphs too, by other lines
};

struct RetainedObjects : For<Cause::retained_objects> {
  std::vector<Holder> others;  // to which the same line adds
};

/// The holder gathers objects of extension types, whose sizes a census cannot see.
struct RetainedOpaqueObjects : For<Cause::retained_objects> {};

/// A notebook's own store holds memory that no variable does.
struct KeptByNotebook : For<Cause::retained_objects> {
  std::string keeper;  // "outputs" or "traceback"
};

/// The finding's `seen` is the garbage.
struct UncollectedCycles : For<Cause::uncollected_cycles> {};

/// New shapes of input were still appearing while memory grew.
struct VaryingShapes {
  std::int64_t count = 0;
  std::optional<std::string> line;  // where the inputs are made
};

/// The finding's `seen`, if any, is a holder of small tensors that may pin the heap.
struct GrowingFreeHeap : For<Cause::heap_fragmentation> {
  double free_rate = 0;
  double used_rate = 0;
  std::optional<VaryingShapes> shapes;
};

/// Workers were forked from a trainer with much free heap, and copied it.
struct ForkedFreeHeap : For<Cause::heap_fragmentation> {
  std::int64_t after_epoch = 0;
  Bytes heap_free = 0;
};

struct OpenFiles {
  std::string extension;  // ".h5"; may be empty
  CountChange count;
};

/// The finding's `seen`, if any, holds the handles of `open_files`.
struct NativeGrowth : For<Cause::native_growth> {
  double heap_used_rate = 0;
  std::optional<NativeUse> profiler;
  std::optional<OpenFiles> open_files;  // if they multiply
  std::vector<NativeUse> libraries;
  std::optional<VaryingShapes> shapes;
};

struct RetainedPinned : For<Cause::retained_objects> {};

struct PinnedCache : For<Cause::native_growth> {
  Bytes pinned = 0;
  Bytes cache_rise = 0;
};

struct StepSpike : For<Cause::step_spike> {
  LargeInput input;
  Bytes peak = 0;
  Bytes usual_peak = 0;
  std::optional<Bytes> refused;  // the allocation that failed; 0 if its size is unknown
  bool was_fatal = false;
  std::int64_t count = 0;  // of the inputs that made such a peak

  [[nodiscard]] Bytes excess() const { return std::max(peak - usual_peak, refused.value_or(0)); }
};

struct Backlog : For<Cause::backlog> {
  QueueState queue;
  Bytes held = 0;  // 0 if the items lie outside the process that took the census
};

// Loader workers and files

struct WorkerCopyOnWrite : For<Cause::worker_copy_on_write> {
  std::int64_t workers = 0;
  double copied = 0;
  double ceiling = 0;  // where the copying levels off, if the holder is known
};

struct WorkerGrowth : For<Cause::worker_growth> {
  bool repeats_each_epoch = false;  // in workers that are replaced after every epoch
};

struct WorkerPileup : For<Cause::worker_pileup> {
  std::optional<CountChange> workers;  // unknown if the run is too short for a trend
};

struct RetainedBatches : For<Cause::retained_batches> {
  std::optional<CountChange> descriptors;  // the trainer's, if they rise steadily
};

struct LoaderQueue : For<Cause::loader_queue> {
  std::int64_t workers = 1;
  Bytes job_total = 0;
  std::optional<ShmUse> dev_shm;  // if the queue nearly fills it
};

struct FileCache : For<Cause::file_cache> {
  bool is_mapped = false;  // so the pages count towards the job's RSS
  Bytes mapped = 0;
  Bytes transferred = 0;
  Bytes page_cache = 0;
};

// Saves, loads, validations and weights

/// A holder, and the bytes that it adds to a spike.
struct SpikePart {
  Holder holder;
  Bytes bytes = 0;
};

/// Whether it holds a file's bytes, as opposed to tensors.
inline bool is_buffer(const Holder& holder) {
  return holder.kind == "BytesIO" || holder.kind == "bytes" || holder.kind == "bytearray";
}

struct SaveCopy : For<Cause::save_spike> {
  std::vector<SpikePart> parts;  // one for each line that copies, the largest first
  Bytes writer_bytes = 0;        // that the save call takes beyond those
};

/// Memory rose and fell again within a save or a load, and no census found the holder.
struct Transient {
  Cause cause = Cause::save_spike;  // or `load_spike`
  Bytes peak = 0;
};

struct CheckpointReadWhole : For<Cause::load_spike> {};

/// Memory ran out as a model was built with weights of its own, after a checkpoint had been read.
struct BuiltBesideCheckpoint : For<Cause::load_spike> {};

struct CheckpointKept : For<Cause::load_spike> {};

struct ValidationHolder : For<Cause::validation_spike> {
  enum class Contents : std::uint8_t { graphs, weights_backup, outputs };

  Contents contents = Contents::outputs;
  Bytes held = 0;             // by the holder, at the census
  std::optional<Bytes> peak;  // of the job, if the finding's size is the rise to it
  bool has_average = false;   // the job keeps an EMA of the weights
  bool follows_training = true;
};

/// Validation peaks above training, and no census found a holder.
struct ValidationPeak : For<Cause::validation_spike> {
  Bytes peak = 0;
  Bytes training_peak = 0;
  bool has_gradients = false;
};

struct DuplicateWeights : For<Cause::duplicate_weights> {
  enum class When : std::uint8_t { throughout, in_validation, short_of_memory };

  When when = When::throughout;
  bool has_equal_values = true;  // otherwise only the shapes match
  bool has_average = false;      // the job keeps an EMA; if `throughout`, this copy is it
};

/// A job that never trains has loaded one model several times, and keeps each.
struct RepeatedModel : For<Cause::duplicate_weights> {};

struct IdleWeights : For<Cause::idle_weights> {
  std::int64_t steps_traced = 0;  // none of which called the modules
};

// The GPU

struct GpuGrowth : For<Cause::gpu_growth> {
  bool is_allocated = false;  // by live tensors; otherwise the count is the driver's
};

struct GpuFragmentation : For<Cause::gpu_fragmentation> {
  Bytes requested = 0;
  Bytes allocated = 0;
  Bytes unused = 0;
  bool has_expandable_segments = false;
};

/// An account of the device shows the cause, which may be any.
struct InGpuAccount {
  Cause cause = Cause::activations;
  GpuSuspect suspect;
  std::shared_ptr<const GpuMemory> memory;
};

/// Windows has put part of torch's GPU memory in RAM.
struct SpilledGpu : For<Cause::gpu_spill> {
  std::optional<GpuSpill> counted;  // by Windows' own counters
  Bytes reserved = 0;               // the most, on one device
  std::optional<Bytes> capacity;
  std::shared_ptr<const GpuMemory> memory;  // at its peak; may be null
};

// What --watch-inputs finds

struct InputMismatch : For<Cause::input_mismatch> {
  InputRange training;
  InputRange validation;
  std::optional<std::string> training_source;  // the code on the line of `training`
  std::optional<std::string> validation_source;
  bool blames_training = false;  // another line of training agrees with validation
  bool is_copy = false;          // validation calls another module of the same kind
};

struct NanValues : For<Cause::nan_values> {
  NanCall nan;
};

// Growth that no other cause accounts for

/// The arguments of a `lowtide isolate` command that could find the cause.
struct NextExperiment {
  std::vector<std::string> vary;       // "--vary", NAME, MINIMAL, ORIGINAL for each input
  std::optional<std::string> command;  // with placeholders; nothing if unfit to print
  std::optional<std::int64_t> epochs;  // the length of a trial, if the job has epochs
  Seconds duration = 0;                // the length of a trial, if it has none
};

struct UnexplainedGrowth : For<Cause::unexplained_growth> {
  NextExperiment experiment;
  std::optional<double> heap_used_rate;
  bool lacks_census = false;  // the trainer grows, but never took a census
  bool has_probe = false;
};

/// The job ran out of RAM, as Finding::last_climb shows, and no other detector found why.
struct FatalSpike {
  Cause cause = Cause::fatal_spike;  // or a more specific one
};

using OfCause =
    std::variant<RetainedGraph, RetainedObjects, RetainedOpaqueObjects, KeptByNotebook,
                 UncollectedCycles, GrowingFreeHeap, ForkedFreeHeap, NativeGrowth, RetainedPinned,
                 PinnedCache, StepSpike, Backlog, WorkerCopyOnWrite, WorkerGrowth, WorkerPileup,
                 RetainedBatches, LoaderQueue, FileCache, SaveCopy, Transient, CheckpointReadWhole,
                 CheckpointKept, BuiltBesideCheckpoint, RepeatedModel, ValidationHolder,
                 ValidationPeak, DuplicateWeights, IdleWeights, GpuGrowth, GpuFragmentation,
                 InGpuAccount, UnexplainedGrowth, FatalSpike, InputMismatch, NanValues, SpilledGpu>;

}  // namespace lowtide::evidence
