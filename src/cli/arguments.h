#pragma once

#include <optional>
#include <span>

#include "cli/commands.h"

namespace lowtide::cli {

/// Nothing if the arguments asked for the help or the version, which is then printed. Throws an
/// exception with a one-line message if they are wrong.
std::optional<Command> parse_arguments(std::span<char*> arguments);

}  // namespace lowtide::cli
