#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "base/units.h"

/// The parts of records that tell what was done under --rescue and --fix.
namespace lowtide {

enum class Threat : std::uint8_t { machine, cgroup, flag, stalls };

/// Why the job was asked to save itself and stop.
struct Alarm {
  Seconds time = 0;
  Threat threat = Threat::machine;
  Bytes room = 0;                 // to the nearest limit
  Bytes reserve = 0;              // kept for the save, or for a spike that recurs
  Bytes rate = 0;                 // of growth, a second
  Seconds lead = 0;               // that the job would take to answer and save
  std::optional<double> stalled;  // the percentage of time spent waiting for memory
};

/// What a rescue of one process would take.
struct Readiness {
  std::int64_t polls = 0;  // calls of should_stop()
  bool told = false;       // one of them returned true
  Seconds gap = 0;         // the usual time between two polls or, with none, two steps
  Bytes state = 0;         // the models and their optimizers
};

struct RescuedFile {
  std::string name;  // under the header's `folder`
  std::string role;  // "model", "optimizer", "scheduler" or "parameters"
  std::string type;  // the class that it is the state of
  Bytes bytes = 0;
};

/// How one process left its state before it stopped.
struct Rescue {
  bool by_job = false;  // it called lowtide.stop(); otherwise the probe wrote `files`
  bool saved = false;   // the job was seen to write a file
  bool loaded = false;  // and, before its first step, to load a state_dict
  std::vector<RescuedFile> files;
  std::optional<std::string> fault;
  // Digests of samples of the trained weights, which show whether an attempt resumed.
  std::optional<std::string> first_weights;
  std::optional<std::string> last_weights;
};

/// All that one remedy has done in one process so far.
struct Fix {
  std::string action;
  std::int64_t count = 0;
  std::optional<Bytes> bytes;  // that it gave back
  Seconds seconds = 0;
  std::optional<std::string> detail;
};

enum class RescueOrder : std::uint8_t { none, soon, now };

}  // namespace lowtide
