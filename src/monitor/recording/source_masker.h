#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace lowtide {

/// For Python code. Names and operators stay, comments go, and a string or a number stays only if
/// it is known to be harmless. The result is one line, and is cut if it is long.
std::string mask_code(std::string_view code);

/// The same for line `number` of a Python file, up to where the brackets that it opens close.
/// Nothing if no code begins on that line.
std::optional<std::string> quote_line(std::string_view source, std::int64_t number);

}  // namespace lowtide
