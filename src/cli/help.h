#pragma once

#include <CLI/CLI.hpp>
#include <string>
#include <string_view>

namespace lowtide::cli {

/// What the help says of a command, beside its options.
struct Guide {
  std::string_view name;  // empty for the program itself
  std::string_view summary;
  std::string_view usage;
  std::string_view remarks;
  std::string_view example;  // with its own line breaks, so that it can be pasted
};

/// For 80 columns. CLI11's own layout shows its internals, and differs from release to release.
std::string help_for(const CLI::App& command, const Guide& guide);

}  // namespace lowtide::cli
