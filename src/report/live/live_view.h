#pragma once

#include <cstddef>
#include <map>
#include <string>
#include <vector>

#include "monitor/diagnose/outlook.h"
#include "monitor/runs/followed_run.h"

/// What `lowtide live` shows. All of it is printable, and each text is whole lines.
namespace lowtide::live {

/// The state of the run, to be redrawn in place. It has at most `rows` lines, and none is longer
/// than `columns`.
std::string status_block(const FollowedRun& run, std::size_t columns, std::size_t rows);

/// Remembers what has been said, so that each call gives only new lines.
class Narrator {
 public:
  /// Findings, rescues, restarts and watchers that have gone.
  std::string new_events(const FollowedRun& run);

  /// For a log: the state of each node, at intervals that grow with the run.
  std::string new_status_lines(const FollowedRun& run);

 private:
  struct Said {
    std::size_t restarts = 0;
    bool alarm = false;
    bool loss = false;
    Seconds next_status = 0;
    std::string peaks;
  };

  KnownFindings findings_;
  std::map<std::string, Said> said_;  // by node
};

}  // namespace lowtide::live
