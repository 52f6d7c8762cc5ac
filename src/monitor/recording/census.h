#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "base/units.h"

/// What the probe finds when it is asked who holds a process's memory. Large containers are
/// sampled, so every figure but `items` is an estimate.
namespace lowtide {

inline constexpr std::size_t most_holders = 40;  // in one census; so their sum cannot overflow

/// A variable, and what is reached through it but not through a nearer one.
struct Holder {
  std::optional<std::string> path;  // "__main__.trainer.history"; nothing if it has no name
  std::optional<std::string> kind;  // its type
  std::optional<std::string> line;  // "train.py:41", where it was assigned
  bool deep = false;                // only a deep census looks where it is
  bool of_dataset = false;
  std::optional<std::int64_t> items;

  Bytes bytes = 0;          // of the process's own memory
  Bytes small_objects = 0;  // the part that reading copies after a fork: a page of each object
  Bytes shared = 0;
  Bytes device = 0;

  std::int64_t tensors = 0;
  std::int64_t segments = 0;     // of shared memory
  std::int64_t graphs = 0;       // tensors with a `grad_fn`
  std::int64_t graph_steps = 0;  // the steps that their graphs reach across, if several
  std::int64_t modules = 0;
  std::int64_t workers = 0;  // kept alive by loader iterators
  std::int64_t opaque = 0;   // objects of extension types, whose size is unknown

  Bytes like_weights = 0;  // tensors with the shapes of live weights, but not in use as such
  Bytes copies = 0;        // the part of those that has their values too
  Bytes loaded = 0;        // such tensors that came from a checkpoint
  Bytes unused = 0;        // modules in which nothing is trained, or was heard to be called
};

/// The part of a census that the probe fills in.
struct Holdings {
  std::string moment;  // "step", "validation", "save", "load", or a worker's "batch"
  std::int64_t steps = 0;
  std::int64_t steps_heard = 0;  // for which the calls of modules are known
  bool makes_graphs = false;     // autograd has recorded something since the last step
  std::optional<std::string> line;
  bool deep = false;
  bool cut_short = false;
  Seconds seconds = 0;
  std::vector<Holder> holders;    // the largest first
  std::optional<Holder> garbage;  // what only the collector could free
  std::optional<std::string> fault;
};

struct CensusOrder {
  Seconds seconds = 0;
  bool deep = false;
  Bytes room = 0;  // what a deep one may cost in pages that are copied
};

/// The figures of the out-of-memory error that ended a process.
struct GpuOom {
  Bytes requested = 0;
  std::optional<Bytes> capacity;
  std::optional<Bytes> free;
  std::optional<Bytes> allowed;  // by set_per_process_memory_fraction
  std::optional<Bytes> allocated;
  std::optional<Bytes> unused;  // reserved by torch, but not allocated
};

}  // namespace lowtide
