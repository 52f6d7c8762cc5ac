#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "base/units.h"

/// What the probe reports of large inputs, of queues, and of memory that no Python object shows.
namespace lowtide {

/// A batch that is much larger than those around it. The probe reports it again, under the same
/// `id`, when its step is over, and whenever it learns better what is usual.
struct LargeInput {
  std::int64_t id = 0;
  std::int64_t step = 0;            // that trains on it; 0 if none does
  std::int64_t batch = 0;           // its number among the batches that it is compared with, from 1
  std::optional<std::string> name;  // its key in the batch: "input_ids"
  std::vector<std::int64_t> shape;
  std::vector<std::int64_t> usual_shape;  // the median
  std::int64_t usual_elements = 0;        // which seven batches in eight do not exceed
  Seconds began_ago = 0;                  // when the job may have begun to make it
  std::optional<Seconds> ended_ago;       // nothing while its step is running
  std::optional<std::string> line;        // where it is padded or made, or its loader is built
};

/// Work or results that wait in a holder for a consumer.
struct QueueState {
  // "queue", "asyncio", "process_queue", "executor", "executor_map", "pool", "pool_imap", "deque",
  // or "threads" for one of several threads that run the same function.
  std::string kind;
  std::int64_t waiting = 0;
  std::optional<std::int64_t> capacity;
  std::optional<std::string> line;  // the submit, put or imap
  bool is_throttled = false;        // the producer's loop also waits for the consumer
};

/// A use of a native library, or the start of a profiler, in the job's code.
struct NativeUse {
  std::string name;  // a package; or "profiler", "memory_history", "tracemalloc" or "anomaly_mode"
  std::optional<std::string> line;
  std::optional<std::string> holder;
};

/// What may explain memory that a census cannot see.
struct NativeState {
  std::map<std::string, std::int64_t> open_files;  // by extension: ".h5"
  std::optional<Bytes> pinned;                     // in use, or in torch's cache
  std::int64_t input_shapes = 0;                   // how many different ones there have been
  std::optional<std::string> input_line;           // where the inputs are made, if they vary
  std::vector<NativeUse> profilers;                // that are recording
  std::vector<NativeUse> libraries;  // that the running loop uses, torch and NumPy aside
};

}  // namespace lowtide
