#pragma once

#include <map>

#include "monitor/sampling/journal.h"
#include "monitor/sampling/limits_and_gpus.h"
#include "monitor/sampling/tree.h"

namespace lowtide {

/// Writes the records of single processes: when each comes and goes, and all now and then.
class ProcessRecorder {
 public:
  ProcessRecorder(fs::path root, Members& members, const LimitsAndGpus& surroundings,
                  Journal& journal)
      : root_(std::move(root)), members_(members), surroundings_(surroundings), journal_(journal) {}

  /// A snapshot if one is due, and the newcomers in any case.
  void record_news();

  /// Every process and GPU. `footprints` are from a survey that has just ended.
  void record_all(const std::map<Pid, host::Footprint>& footprints = {});

  void record_end(Pid pid, const Member& member);

 private:
  fs::path root_;
  Members& members_;
  const LimitsAndGpus& surroundings_;
  Journal& journal_;
  Seconds next_snapshot_ = 0;
};

}  // namespace lowtide
