#pragma once

#include <map>
#include <optional>
#include <string>

#include "monitor/recording/records.h"

namespace lowtide {

/// How far memory rose within one validation, save or load.
struct PhaseSpike {
  Bytes height = 0;  // above the level before the phase, less what loader workers added
  Bytes kept = 0;    // the part of `height` that stayed in use, as a first import does
  /// Like `height`, but above the phase's first reading, which already includes any copy made for
  /// the phase.
  Bytes rise_within = 0;
  Bytes peak = 0;
  std::optional<Bytes> training_peak;  // before the phase
  std::optional<std::string> line;     // of the user's code that began the phase
  Seconds time = 0;
};

/// The highest reading of some memory that loader workers cause.
struct WorkerPeak {
  Bytes bytes = 0;
  Seconds time = 0;
  std::int64_t workers = 0;
  Bytes job_total = 0;  // at that time
};

/// The highest readings of a run. A Series keeps only the lowest.
class Peaks {
 public:
  void add(const Sample& sample);
  void add(const ProbeMessage& message);

  /// A save that begins from now on is lowtide's own, or was made at its request.
  void begin_rescue() { is_rescuing_ = true; }

  /// The highest spike in any occurrence of `phase`.
  [[nodiscard]] std::optional<PhaseSpike> spike_in(const std::string& phase) const;

  std::optional<Bytes> training_peak;
  WorkerPeak copied;  // pages that forked workers copied on write
  WorkerPeak queued;  // shared memory that appeared with the workers
  Bytes dev_shm = 0;

 private:
  struct Level {
    Usage usage;
    Bytes heap_free = 0;
  };

  /// One validation, save or load.
  struct Occurrence {
    PhaseSpike spike;
    Level before;
    Bytes at_first = 0;
    Bytes added_by_workers = 0;
    bool is_open = true;
    bool is_final = false;  // a training step has followed, so `spike.kept` is known
  };

  /// Memory of a phase that has ended, which the next training step may yet free.
  [[nodiscard]] Bytes left_over() const;

  void track_phase(const Sample& sample);
  void extend_occurrence(const std::string& phase, const Sample& sample);

  std::map<std::string, Occurrence> latest_;
  std::map<std::string, PhaseSpike> highest_;  // of the occurrences before the latest
  std::map<std::string, std::string> lines_;   // of the latest occurrences
  bool is_rescuing_ = false;
  Level outside_phases_;
  std::int64_t steps_ = 0;
  std::int64_t epochs_ = 0;
  std::optional<Bytes> opening_peak_;  // of a pass over a loader that has had no step yet
  Bytes shared_without_workers_ = 0;
};

}  // namespace lowtide
