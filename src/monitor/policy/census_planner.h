#pragma once

#include <algorithm>
#include <cstdint>
#include <map>
#include <optional>
#include <string>

#include "base/token_bucket.h"
#include "monitor/summary/run_summary.h"

namespace lowtide {

/// Decides when a process is asked for a census: as training begins, and otherwise only when its
/// memory has reached a new height, so that a healthy run soon has none.
class CensusPlanner {
 public:
  /// A process as it waits for the reply to a message.
  struct Reading {
    Seconds now = 0;
    Bytes anonymous = 0;  // including swap
    Bytes inherited = 0;  // the part that it shared with its parent at the fork
    Bytes shared = 0;     // this and the next two are the whole job's
    Bytes copied = 0;
    std::int64_t workers = 0;
    std::int64_t descriptors = 0;
    std::int64_t epoch = 0;
    std::optional<Bytes> headroom;         // to the nearest limit, which may be --limit
    std::optional<Bytes> kernel_headroom;  // to a limit at which the kernel kills
    Bytes limit = 0;

    /// Whether the next spike may be the job's last.
    [[nodiscard]] bool is_near_limit() const {
      return headroom && *headroom < std::max(limit / 4, 128 * MiB);
    }
  };

  /// Whether to pass the message to consider(). A job that is being rescued is not disturbed.
  static bool is_relevant(const ProbeMessage& message, const RunSummary& summary);

  std::optional<CensusRequest> consider(const ProbeMessage& message, const Reading& reading);

  /// Learns from the result, and gives it the `level` and `rise` at which it was requested.
  void receive(Census& census);

  /// For a job over --limit: whether a process has grown since its last census, and may yet send
  /// another. `last` is its latest message.
  [[nodiscard]] bool is_owed_census(const ProbeMessage& last, Bytes anonymous) const;

  /// `live` is any container of pids.
  void forget_all_but(const auto& live) {
    std::erase_if(histories_, [&](const auto& entry) { return !live.contains(entry.first); });
  }

 private:
  struct Snapshot {
    Reading reading;
    Bytes own = 0;       // anonymous and GPU memory, so that a loader's queue is no spike
    Bytes level = 0;     // the same plus shared memory
    Bytes in_use = 0;    // as malloc counts it
    Bytes not_free = 0;  // the kernel's count less malloc's free bytes; includes Python's arenas
    Bytes held = 0;      // by the holders that an ordinary census finds
    std::int64_t graphs = 0;
    std::int64_t handles = 0;  // objects of extension types that the holders have
    std::int64_t open_files = 0;
    bool is_steady = false;  // `level` has not risen since the message before

    [[nodiscard]] Bytes added_since(const Snapshot& before) const {
      return std::max(in_use - before.in_use, not_free - before.not_free);
    }
  };

  /// What is remembered about one process.
  struct History {
    std::optional<Bytes> first_level;
    std::optional<Bytes> baseline;  // of `own`: in training, or before the phase
    /// The baseline of a load, kept apart so that a load within a validation leaves the
    /// validation's baseline as it is.
    std::optional<Bytes> before_load;
    std::map<std::string, Bytes> max_rise_by_phase;
    Snapshot at_request;
    std::optional<Snapshot> last_in_validation;  // at the last census in this validation
    std::optional<Snapshot> last_in_training;
    std::optional<Snapshot> after_warm_up;  // at the second census in training
    Reading max_reading;
    int unexplained = 0;  // censuses in a row that found less than had been added
    int unexplained_in_validation = 0;
    std::optional<std::int64_t> follow_up_step;

    bool has_steps = false;        // until then, `last_in_training` is of any moment
    int epochs_without_steps = 0;  // that had a census at their end
    Bytes highest = 0;             // `own` at any census
    bool has_missed_rise = false;  // its last census at a peak explained too little
    Bytes last_level = 0;          // at its last message
    /// Until then a census at a peak waits, since one between two batches of a validation is more
    /// useful.
    Seconds peak_census_waits_until = 0;
    Bytes highest_anonymous = 0;
    bool is_at_work = false;                // at its last height
    Bytes lowest_since_census = max_bytes;  // of `level`
    /// The process has had its last census, or needs none, since the job passed --limit.
    bool has_answered_over_limit = false;
    Seconds next_routine = 0;            // the earliest time for a census that can wait
    std::optional<Bytes> last_headroom;  // at the last census near the limit
  };

  static void track_baseline(History& history, const ProbeMessage& message, Bytes own);
  [[nodiscard]] bool is_due(const History& history, const Snapshot& now,
                            const ProbeMessage& message, bool is_stepless) const;
  std::optional<CensusRequest> routine_request(History& history, const ProbeMessage& message,
                                               const Snapshot& now) const;
  [[nodiscard]] bool wants_last_census(const History& history, const Snapshot& now) const;
  static bool wants_without_steps(const History& history, const Snapshot& now);
  static bool wants_second_look(const History& history, const Snapshot& now);
  static bool wants_at_peak(const History& history, const Snapshot& now);
  static void begin_steps(History& history);
  static void learn_from_height(History& history, const Height& height, Seconds now);
  static bool has_grown_in_work(const History& history, const ProbeMessage& message, Seconds now);
  [[nodiscard]] bool wants_census(const History& history, const Snapshot& now,
                                  const ProbeMessage& message) const;
  static bool wants_at_step(const History& history, const Snapshot& now, std::int64_t steps);
  static bool is_explained(const Snapshot& before, const Snapshot& now);
  static void count_unexplained(int& unexplained, const Snapshot& before, const Snapshot& now);
  static void learn_from_step(History& history, Snapshot now, const Holdings& holdings);

  std::map<Pid, History> histories_;
  Bytes max_worker_rise_ = 0;
  TokenBucket time_budget_{0.012, 3};  // a share of the job's time
  /// What censuses before the first step have spent of the trainers' reserve. Later ones may
  /// overdraw the budget by as much.
  Seconds overdraft_ = 0;
  Seconds deep_census_cost_ = 1;  // the last one's, or a guess
};

}  // namespace lowtide
