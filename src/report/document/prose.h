#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace lowtide {

struct TextSpan {
  std::string_view text;
  bool is_code = false;
};

/// Splits prose into plain text and the code that it quotes in backticks. Quoted code may itself
/// contain backticks: `known_code` is matched exactly, and other code ends where its word ends.
std::vector<TextSpan> split_prose(std::string_view prose, std::string_view known_code = {});

/// The text made printable, and cut to `max_size` bytes, ending in "...", if it is longer.
std::string excerpt(std::string_view text, std::size_t max_size);

/// Says that `count` items did not fit, and where to find them.
std::string omission_note(std::size_t count);

}  // namespace lowtide
