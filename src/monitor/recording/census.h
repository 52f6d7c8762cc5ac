#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "base/units.h"

/// A census is the probe's count of the variables that hold a process's memory. Large containers
/// are sampled, so every figure but `items` is an estimate.
namespace lowtide {

inline constexpr std::size_t max_holders = 40;  // per census, so that their sum cannot overflow

/// A variable, and the objects that are reachable from it but not from a nearer variable.
struct Holder {
  std::optional<std::string> path;  // "__main__.trainer.history"; nothing if it has no name
  std::optional<std::string> kind;  // its type
  std::optional<std::string> line;  // "train.py:41", where it was assigned
  bool deep = false;                // only a deep census finds this holder
  bool of_dataset = false;
  std::optional<std::int64_t> items;

  Bytes bytes = 0;          // of the process's private memory
  Bytes small_objects = 0;  // the part that a forked child copies by reading: a page of each object
  Bytes shared = 0;
  Bytes device = 0;

  std::int64_t tensors = 0;
  std::int64_t segments = 0;     // of shared memory
  std::int64_t graphs = 0;       // tensors with a `grad_fn`
  std::int64_t graph_steps = 0;  // how many steps their graphs span, if more than one
  std::int64_t modules = 0;
  std::int64_t workers = 0;  // kept alive by loader iterators
  std::int64_t opaque = 0;   // objects of extension types, whose size is unknown

  Bytes like_weights = 0;  // tensors that have the shapes of live weights, but are not weights
  Bytes copies = 0;        // the part of `like_weights` that also has the weights' values
  Bytes loaded = 0;        // the part of `like_weights` that came from a checkpoint
  Bytes unused = 0;        // modules that are neither trained nor seen to be called
};

/// The part of a Census that the probe fills in.
struct Holdings {
  std::string moment;  // "step", "validation", "save", "load", or a worker's "batch"
  std::int64_t steps = 0;
  std::int64_t steps_traced = 0;  // steps during which calls of modules were traced
  bool makes_graphs = false;      // autograd has recorded an operation since the last step
  std::optional<std::string> line;
  bool deep = false;
  bool timed_out = false;  // the census reached its budget before it had seen every object
  Seconds seconds = 0;
  std::vector<Holder> holders;    // the largest first
  std::optional<Holder> garbage;  // what only the cycle collector could free
  std::optional<std::string> fault;
};

struct CensusRequest {
  Seconds seconds = 0;  // the time allowed
  bool deep = false;
  Bytes room = 0;  // the memory that a deep census may use up through copy-on-write
};

}  // namespace lowtide
