#pragma once

#include <map>
#include <optional>
#include <string>

#include "base/budget.h"
#include "monitor/recording/records.h"

namespace lowtide {

/// Decides when a process is asked for a census: as training begins, and then only at new heights,
/// so that a healthy run is soon left in peace. No I/O.
class CensusPlanner {
 public:
  /// A process as it waits for the answer to a message.
  struct Reading {
    Seconds now = 0;
    Bytes anonymous = 0;  // with what is in swap
    Bytes shared = 0;     // this and the next two are the whole job's
    Bytes copied = 0;
    std::int64_t workers = 0;
    std::int64_t descriptors = 0;
    std::int64_t epoch = 0;
    std::optional<Bytes> headroom;
  };

  std::optional<CensusOrder> consider(const ProbeMessage& message, const Reading& reading);

  /// Learns from the result, and gives it the `level` and `rise` at which it was ordered.
  void receive(Census& census);

  template <typename IsLive>
  void forget_all_but(IsLive is_live) {
    std::erase_if(subjects_, [&](const auto& entry) { return !is_live(entry.first); });
  }

 private:
  struct Snapshot {
    Reading reading;
    Bytes own = 0;           // anonymous and GPU memory: a loader's queue is no spike
    Bytes level = 0;         // with shared memory
    Bytes in_use = 0;        // as malloc counts it
    Bytes outside_free = 0;  // by the kernel's count, which also has Python's own arenas
    Bytes held = 0;          // by the holders that any census finds
    std::int64_t graphs = 0;
  };

  struct Subject {
    std::optional<Bytes> first_level;
    std::optional<Bytes> floor;  // of `own`: in training, or before the phase
    std::map<std::string, Bytes> highest_rises;
    std::optional<Snapshot> climbing;  // at the last census in this validation
    Snapshot ordered;
    std::optional<Snapshot> last;  // at the last census in training
    std::optional<Snapshot> warm;  // at the second
    Reading most;
    int unexplained = 0;  // censuses in a row that found less than had been added
    int unexplained_in_validation = 0;
    std::optional<std::int64_t> follow_up_step;
  };

  [[nodiscard]] bool wants(const Subject& subject, const Snapshot& now,
                           const ProbeMessage& message) const;
  static bool wants_at_step(const Subject& subject, const Snapshot& now, std::int64_t steps);
  static bool wants_in_phase(const Subject& subject, const Snapshot& now, const std::string& phase);
  [[nodiscard]] bool wants_of_worker(const Subject& subject, const Snapshot& now) const;
  static void note_explained(int& unexplained, const Snapshot& before, const Snapshot& now);
  static void learn_from_step(Subject& subject, Snapshot now, const Holdings& holdings);

  std::map<Pid, Subject> subjects_;
  Bytes highest_in_a_worker_ = 0;
  Budget budget_{0.012, 3};  // of the job's time
};

}  // namespace lowtide
