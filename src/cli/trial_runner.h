#pragma once

#include <exception>
#include <string>

#include "cli/experiment_folder.h"
#include "isolate/experiment.h"
#include "isolate/investigation.h"
#include "isolate/keeper.h"
#include "watch/signals.h"

namespace lowtide::cli {

/// Thrown when a signal asks us to end. Nothing is left of the run by the time it is caught.
struct Interruption : std::exception {
  Interruption(int number, bool from_terminal) : signal(number), is_from_terminal(from_terminal) {}

  int signal;
  bool is_from_terminal;
};

/// Gives an experiment its runs, each a child `lowtide run`, and shows how far each is.
class TrialRunner {
 public:
  /// `experiment` has all its bounds.
  TrialRunner(const isolate::Experiment& experiment, ExperimentFolder& folder)
      : experiment_(experiment), folder_(folder) {}

  /// Reuses a finished run if there is one. Throws Interruption, or Error.
  isolate::Trial run(isolate::Variant variant);

 private:
  std::optional<isolate::Trial> reuse(isolate::Variant variant);
  [[nodiscard]] isolate::Launch prepare(const isolate::Trial& trial) const;
  void attend(const isolate::Trial& trial);
  void heed_signals();
  [[nodiscard]] std::string status_of(const isolate::Trial& trial) const;

  const isolate::Experiment& experiment_;
  ExperimentFolder& folder_;
  Signals signals_;
};

}  // namespace lowtide::cli
