#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "report/passage.h"
#include "report/table.h"

/// Prose and tables for a terminal.
namespace lowtide {

inline constexpr std::size_t line_width = 80;

std::string wrapped(std::string_view text, std::string_view indent = "");

/// Likewise, but no text makes no line.
std::string paragraph(std::string_view text, std::string_view indent = "");

/// A caption, then aligned columns, then an empty line.
std::string aligned(const Table& table);

std::string laid_out(const std::vector<Passage>& passages);

}  // namespace lowtide
