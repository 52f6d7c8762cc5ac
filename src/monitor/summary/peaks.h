#pragma once

#include <map>
#include <optional>
#include <string>

#include "monitor/recording/records.h"

namespace lowtide {

/// How far memory rose within one validation, save or load.
struct Excursion {
  Bytes height = 0;  // above the level before, less what loader workers brought
  Bytes kept = 0;    // the part of that which stayed in use, as a first import does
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
class Peaks {
 public:
  void add(const Sample& sample);

  /// The highest in that phase.
  [[nodiscard]] std::optional<Excursion> excursion(const std::string& phase) const;

  std::optional<Bytes> training_peak;
  High copied;  // by forked workers
  High queued;  // shared memory that came with the workers
  Bytes dev_shm = 0;

 private:
  struct Level {
    Usage usage;
    Bytes heap_free = 0;
  };

  struct Visit {
    Excursion excursion;
    Level before;
    Bytes brought_by_workers = 0;
    bool is_open = true;
    bool is_settled = false;  // a step has followed it
  };

  /// What the last validation or the like still held when training went on.
  [[nodiscard]] Bytes left_over() const;

  void follow_phase(const Sample& sample);
  void extend_visit(const std::string& phase, const Sample& sample);

  std::map<std::string, Visit> latest_;
  std::map<std::string, Excursion> highest_;  // of those before
  Level outside_;
  std::int64_t steps_ = 0;
  Bytes shared_without_workers_ = 0;
};

}  // namespace lowtide
