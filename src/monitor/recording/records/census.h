#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "base/pid.h"
#include "base/units.h"
#include "monitor/recording/records/clues.h"
#include "monitor/recording/records/common.h"
#include "monitor/recording/records/copies.h"

/// Censuses: the probe's counts of the variables that hold a process's memory. Large containers are
/// sampled, so every figure but `items` is an estimate.
namespace lowtide {

inline constexpr std::size_t max_holders = 40;  // per census, so that their sum cannot overflow

/// The statement of the job's code that adds to a holder, or that closes a cycle.
struct Addition {
  std::optional<std::string> line;  // "train.py:41"
  /// To a container: "item", "key" or "field" (of an item). From the holder's own earlier value:
  /// "sum", "join", "in_place" or "carry". Otherwise "assign", a library's "call", or the
  /// registering of a "hook" that adds.
  std::string how;
  std::optional<std::string> target;  // the holder as the statement names it: "self.losses"
  std::optional<std::string> value;   // what the statement adds: "loss"
  bool needs_graph = false;           // the job calls `backward` on what the holder has
};

/// A variable, and the objects that are reachable from it but not from a nearer variable.
struct Holder {
  std::optional<std::string> path;  // "__main__.trainer.history"; nothing if it has no name
  std::optional<std::string> kind;  // its type
  std::optional<std::string> line;  // "train.py:41", where it was assigned
  bool deep = false;                // only a deep census finds this holder
  bool of_dataset = false;
  std::optional<std::int64_t> items;
  std::optional<std::int64_t> max_items;  // a deque's `maxlen`, or a cache's `maxsize`
  std::int64_t instances = 0;             // the like holders that a path with "[*]" stands for
  std::optional<std::string> item_kind;   // the usual type of its items: "h5py.Dataset"
  std::optional<std::string> keeper;      // a library's store that it is: see census/keepers.py
  std::optional<Addition> addition;       // sought only for a holder that has grown

  Bytes bytes = 0;          // of the process's private memory
  Bytes small_objects = 0;  // the part that a forked child copies by reading: a page of each object
  Bytes shared = 0;
  Bytes device = 0;
  Bytes beyond_views = 0;  // the part of those three that its views and slices pin, but do not show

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
  Bytes checkpoint = 0;    // loaded tensors that are named as weights, and that no module has
  Bytes repeated = 0;      // weights of a model that equals another; sought until the first step
  std::optional<CopyOrigin> origin;

  Bytes pinned = 0;  // the part of `shared` that is pinned for a GPU
  std::optional<QueueState> queue;
};

/// A call in progress. A stack lists the job's own, outermost first, and then those of the library
/// that the last of them has called.
struct StackFrame {
  std::string line;                     // "train.py:41"
  std::optional<std::string> function;  // nothing at the top level of a module
  std::optional<std::string> library;   // its module, unless the code is the job's own
  std::optional<std::string> call;      // "cat": the native function that the innermost frame is in
  bool in_loop = false;
  bool builds_model = false;  // it is a module's constructor, or is called from one
};

/// Where a process was when its anonymous memory reached a new height. Far cheaper than a census.
struct Height {
  Seconds time = 0;
  Pid pid = 0;
  std::optional<std::int64_t> rank;
  Place place;
  std::int64_t steps = 0;
  Bytes level = 0;  // the probe fills in this and the rest
  bool importing = false;
  std::vector<StackFrame> stack;
};

/// The part of a Census that the probe fills in.
struct Holdings {
  // "step", "validation", "save", "load", a worker's "batch", "peak" (wherever the job happened to
  // be as its memory rose), or "failure" (an allocation has failed and ended the process)
  std::string moment;
  std::int64_t steps = 0;
  std::int64_t steps_traced = 0;  // steps during which calls of modules were traced
  bool makes_graphs = false;      // autograd has recorded an operation since the last step
  std::optional<std::string> line;
  std::vector<StackFrame> stack;
  bool deep = false;
  bool timed_out = false;  // the census reached its budget before it had seen every object
  Seconds seconds = 0;
  std::optional<Seconds> cpu_seconds;
  std::vector<Holder> holders;    // the largest first
  std::optional<Holder> garbage;  // what only the cycle collector could free
  std::optional<NativeState> native;
  std::optional<std::string> fault;
  std::optional<CopyOrigin> origin;  // of what the running statement builds, or the model's call
};

struct CensusRequest {
  Seconds seconds = 0;  // the time allowed
  bool deep = false;
  Bytes room = 0;  // the memory that a deep census may use up through copy-on-write
};

/// Which variables held a process's memory at one moment.
struct Census {
  Seconds time = 0;
  Pid pid = 0;
  Role role = Role::other;
  std::optional<std::int64_t> rank;
  std::int64_t epoch = 0;
  std::optional<std::string> phase;  // of the process
  Bytes level = 0;  // the process's anonymous memory; except in a worker, shared and GPU memory too
  Bytes rise = 0;   // of unshared memory, since the last step or the start of the load or worker
  Holdings holdings;
};

}  // namespace lowtide
