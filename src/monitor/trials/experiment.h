#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "monitor/policy/stop_policy.h"
#include "monitor/trials/variant.h"
#include "platform/file.h"

namespace lowtide::trials {

inline constexpr std::string_view run_dir_name = "run_dir";

struct Input {
  std::string name;
  std::string minimal;
  std::string original;
  bool in_environment = false;  // rather than in place of {name}

  [[nodiscard]] const char* flag() const { return in_environment ? "--vary-env" : "--vary"; }
};

/// What the user asked for.
struct Experiment {
  /// Throws Error if the inputs do not fit the command, or each other.
  void check() const;

  [[nodiscard]] Variant original() const { return Variant::all_of(inputs.size()); }
  [[nodiscard]] bool mentions(std::string_view name) const;
  [[nodiscard]] const std::string& value_of(std::size_t input, Variant variant) const;
  [[nodiscard]] std::vector<std::string> names_of(Variant variant) const;

  [[nodiscard]] std::vector<std::string> command_for(Variant variant,
                                                     const fs::path& run_dir) const;
  [[nodiscard]] TextMap environment_for(Variant variant) const;

  /// Fit to be shown and stored, but not to be run.
  [[nodiscard]] Experiment without_secrets() const;

  /// The `lowtide isolate` command that asks for it.
  [[nodiscard]] std::vector<std::string> words() const;

  std::vector<Input> inputs;
  std::vector<std::string> command;
  StopConditions bounds;
};

/// The flags that give `lowtide run` these bounds.
std::vector<std::string> flags_for(const StopConditions& bounds);

}  // namespace lowtide::trials
