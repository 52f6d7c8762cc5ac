#pragma once

#include <string>
#include <vector>

namespace lowtide {

/// A titled piece of prose for any format to lay out. Code is in backticks, and is not escaped.
struct Passage {
  std::string title;
  std::vector<std::string> paragraphs;
  std::vector<std::string> code;  // lines to copy
  bool is_quotation = false;      // they are from a log, and no command
};

}  // namespace lowtide
