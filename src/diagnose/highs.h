#pragma once

#include <map>
#include <optional>
#include <string>

#include "recording/records.h"

namespace lowtide {

/// How far memory rose within one validation, save or load.
struct Excursion {
  Bytes height = 0;  // above the level before, less what loader workers brought
  Bytes kept = 0;    // the part of that which was still there at the end
  Bytes peak = 0;
  std::optional<Bytes> training_peak;  // until then
  Seconds time = 0;
};

struct High {
  Bytes bytes = 0;
  Seconds time = 0;
  std::int64_t workers = 0;
  Bytes total = 0;  // of the job at that time
};

/// The highest points of a run, which a series of floors leaves out.
class Highs {
 public:
  void add(const Sample& sample, Seconds start_up_end);

  /// The highest in that phase.
  [[nodiscard]] std::optional<Excursion> excursion(const std::string& phase) const;

  std::optional<Bytes> training_peak;
  High copied;      // by forked workers
  High queued;      // shared memory that came with the workers
  High page_cache;  // its rise since start-up
  High mapped;      // file pages, likewise
  Bytes dev_shm = 0;

 private:
  void follow_phase(const Sample& sample);
  void follow_files(const Sample& sample, Seconds start_up_end);

  std::map<std::string, Excursion> excursions_;
  std::string phase_;  // that `current_` is of, or empty
  Excursion current_;
  Usage before_phase_;
  Bytes brought_by_workers_ = 0;

  std::int64_t steps_ = 0;
  Bytes shared_without_workers_ = 0;
  std::optional<Bytes> least_cache_;
  std::optional<Bytes> least_mapped_;
};

}  // namespace lowtide
