#pragma once

#include <exception>
#include <functional>
#include <string>

#include "monitor/supervise/signals.h"
#include "monitor/trials/experiment.h"
#include "monitor/trials/experiment_folder.h"
#include "monitor/trials/investigation.h"
#include "monitor/trials/trial_supervisor.h"

namespace lowtide::isolate {

/// Thrown when a signal asks us to end. Nothing is left of the run by the time it is caught.
struct Interruption : std::exception {
  Interruption(int number, bool from_terminal) : signal(number), is_from_terminal(from_terminal) {}

  int signal;
  bool is_from_terminal;
};

/// Who is told how the runs go.
struct Onlooker {
  std::function<void(const std::string&)> say;
  std::function<void(const Trial&)> on_start;
  std::function<void(std::string_view)> show_status;  // an empty one clears the last
};

/// Gives an experiment its runs, each a child `lowtide run`.
class TrialRunner {
 public:
  /// `experiment` has all its bounds.
  TrialRunner(const Experiment& experiment, ExperimentFolder& folder, Onlooker onlooker)
      : experiment_(experiment), folder_(folder), onlooker_(std::move(onlooker)) {}

  /// Reuses a finished run if there is one. Throws Interruption, or Error.
  Trial run(Variant variant);

 private:
  [[nodiscard]] Vitals vitals_of(const Trial& trial) const;
  std::optional<Trial> reuse(Variant variant);
  [[nodiscard]] Launch prepare(const Trial& trial) const;
  void attend(const Trial& trial);
  void heed_signals();
  [[nodiscard]] std::string status_of(const Trial& trial) const;

  const Experiment& experiment_;
  ExperimentFolder& folder_;
  Onlooker onlooker_;
  Signals signals_;
};

}  // namespace lowtide::isolate
