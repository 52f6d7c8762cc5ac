#pragma once

#include <string>
#include <string_view>

#include "monitor/recording/records.h"

/// Names for what holds memory: exact ones for the evidence, and plain ones for the answer.
namespace lowtide {

/// Begins a sentence: "`__main__.history`, a list of 12 items," or "A list that has no name".
std::string describe_holder(const Holder& holder);

/// The end of a holder's path, as its code spells it: "history" for
/// "__main__.main.<locals>.history".
std::string variable_in(std::string_view path);

/// "`history` in `main`".
std::string name_variable(std::string_view path);

/// "the list `history` in `main`", or "a list that has no name".
std::string name_plainly(const Holder& holder);

}  // namespace lowtide
