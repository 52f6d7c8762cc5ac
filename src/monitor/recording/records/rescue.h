#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "base/units.h"

/// What is recorded under --rescue and --fix.
namespace lowtide {

/// How quickly one process could respond to a rescue request, and how much it would save.
struct RescueReadiness {
  std::int64_t polls = 0;     // calls of should_stop()
  bool stop_seen = false;     // should_stop() has returned true
  Seconds poll_interval = 0;  // the usual time between polls or, with no polls, between steps
  Bytes state_bytes = 0;      // of the models and their optimizers
  bool listens = false;       // it would save on SIGTERM, and answers wake_process()
  bool has_sigterm = false;   // it has been sent SIGTERM
  bool is_spared = false;     // SIGTERM would have ended it, if the probe had not put that off
};

enum class RescueTrigger : std::uint8_t { memory, sigterm, gpu_oom };

/// How a file is loaded.
enum class SavedForm : std::uint8_t {
  state_dict,
  list,      // of tensors
  dict,      // of tensors
  values,    // the loop's counters
  in_place,  // by lowtide.load: a loader's place, or whole tensors for sharded ones
  torch_generator,
  python_generator,
  numpy_generator,
  numpy_bit_generator,
  torch_global,
  cuda_global,
  python_global,
  numpy_global
};

struct RescuedFile {
  std::string name;  // under the header's `folder`
  std::string role;  // such as "model", "optimizer", "parameters", "ema" or "generator"
  std::string type;  // the class of the object whose state the file holds
  Bytes bytes = 0;
  SavedForm form = SavedForm::state_dict;
  std::optional<std::string> variable;  // the job's name for the object
};

/// A framework's own kind of checkpoint.
struct FrameworkCheckpoint {
  std::string framework;  // "transformers", "accelerate", "lightning" or "ultralytics"
  std::string path;       // absolute
  Bytes bytes = 0;
  bool kept = false;  // the job had written it, and the rescue left it as it was
};

/// Why a rescue left a part of the state out, or saved nothing.
enum class Obstacle : std::uint8_t {
  error,
  no_step,
  in_update,        // an optimizer had changed only some weights
  between_updates,  // one optimizer had stepped, and the next had not
  after_update,     // the step's bookkeeping had not run
  unknown_update,   // the probe cannot see when the weights change
  swapped,          // the weights were not the trained ones, and those were not found
  in_average,       // the failure came as an average was updated
  sharded,          // no rank has it all
  ranks_apart,      // the ranks did not halt together
  no_package,       // it needs the lowtide package in the job's Python
  order_unknown,    // of a loader's epoch
  whole_epochs,     // the job can resume only from the end of an epoch
  no_save_call,     // the script does not show where it saves
  model_only,       // the job's checkpoints are set to hold no optimizer
  unknown_kind,     // a state_dict of something that the probe does not know
  finished          // the job ended before it came to a place to save
};

struct Omission {
  std::string what;  // a variable, or a role; "checkpoint" for the framework's
  Obstacle obstacle = Obstacle::error;
  std::optional<std::string> error;
};

/// How one process saved its state before it stopped.
struct Rescue {
  bool by_job = false;  // the job called lowtide.stop(); otherwise the probe wrote `files`
  bool saved = false;   // the job was seen to write a file
  bool loaded = false;  // the job loaded a state_dict before its first step
  std::vector<RescuedFile> files;
  std::optional<std::string> fault;
  // Digests of samples of the trained weights, which show whether an attempt resumed.
  std::optional<std::string> first_weights;
  std::optional<std::string> last_weights;

  RescueTrigger trigger = RescueTrigger::memory;
  std::optional<FrameworkCheckpoint> checkpoint;
  std::vector<Omission> omissions;
  std::optional<Obstacle> obstacle;     // to saving anything
  std::optional<std::int64_t> updates;  // the whole optimizer steps that the state has had
  bool is_rewound = false;              // a step had begun, and a resume begins it again
  bool is_unswapped = false;            // the trained weights were taken from the job's backup
  bool is_before_bookkeeping = false;   // what follows the last optimizer step may not have run
};

enum class Threat : std::uint8_t { machine, cgroup, flag, stalls, cgroup_high, commit };
enum class RescueRequest : std::uint8_t { none, soon, now };

/// Why the job was asked to save its state and stop.
struct Alarm {
  Seconds time = 0;
  Threat threat = Threat::machine;
  Bytes headroom = 0;                   // to the nearest limit
  Bytes reserve = 0;                    // kept for the save, or for a recurring spike
  Bytes rate = 0;                       // growth per second
  Seconds lead_time = 0;                // the time that the job needs to respond and save
  std::optional<double> stall_percent;  // the share of time spent waiting for memory
};

/// What a process begins its first step with. Sent under --rescue.
struct FirstStep {
  bool loaded = false;  // as in Rescue
  std::optional<std::string> weights;
};

/// The running totals of one --fix action in one process.
struct Fix {
  std::string action;
  std::int64_t count = 0;
  std::optional<Bytes> bytes;  // freed
  Seconds seconds = 0;
  std::optional<std::string> detail;
};

}  // namespace lowtide
