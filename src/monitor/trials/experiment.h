#pragma once

#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

#include "monitor/policy/stop_policy.h"
#include "monitor/trials/variant.h"

namespace lowtide::trials {

inline constexpr std::string_view run_dir_name = "run_dir";

struct Input {
  std::string name;
  std::string minimal;
  std::string original;
  bool in_environment = false;  // set as a variable, rather than substituted for {name}

  [[nodiscard]] const char* flag() const { return in_environment ? "--vary-env" : "--vary"; }
};

/// The command that `lowtide isolate` runs, and the inputs that it varies.
struct Experiment {
  /// Throws Error if the inputs do not fit the command, or each other.
  void check() const;

  [[nodiscard]] Variant original() const { return Variant::all_of(inputs.size()); }
  [[nodiscard]] bool mentions(std::string_view name) const;
  [[nodiscard]] const std::string& value_of(std::size_t input, Variant variant) const;
  [[nodiscard]] std::vector<std::string> names_of(Variant variant) const;

  [[nodiscard]] std::vector<std::string> command_for(Variant variant,
                                                     const std::filesystem::path& run_dir) const;
  [[nodiscard]] TextMap environment_for(Variant variant) const;

  /// A copy that is safe to show and store, but cannot be run.
  [[nodiscard]] Experiment without_secrets() const;

  /// The `lowtide isolate` command line of this experiment.
  [[nodiscard]] std::vector<std::string> command_line() const;

  std::vector<Input> inputs;
  std::vector<std::string> command;
  StopConditions stop_conditions;
};

/// The flags that give `lowtide run` these conditions.
std::vector<std::string> flags_for(const StopConditions& conditions);

}  // namespace lowtide::trials
