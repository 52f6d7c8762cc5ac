#pragma once

#include <cstdint>
#include <string>

#include "report/sheet.h"

namespace lowtide::cli {

enum class Format : std::uint8_t { text, json, markdown, html };  // the last is for `report` alone

/// For what has a `json_of` and a `sheet_of`.
template <typename Result>
std::string in_format(const Result& result, Format format) {
  if (format == Format::json) return json_of(result);
  return format == Format::markdown ? as_markdown(sheet_of(result)) : as_text(sheet_of(result));
}

}  // namespace lowtide::cli
