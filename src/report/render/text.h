#pragma once

#include <string>
#include <string_view>

#include "report/document/document.h"

namespace lowtide {

inline constexpr std::size_t text_columns = 80;

/// For a terminal, so with no titles but those of sections, and with findings in brief.
std::string render_text(const Document& document);

/// The text made printable and broken into lines of `width`, each ending in a line feed.
std::string wrap_text(std::string_view text, std::string_view indent = "",
                      std::size_t width = text_columns);

}  // namespace lowtide
