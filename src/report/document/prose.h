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

/// Up to the first full stop that is outside code and followed by a space, or else all of it.
std::string_view first_sentence(std::string_view prose, std::string_view known_code = {});

/// With its first letter in upper case.
std::string capitalized(std::string text);

/// Adds `sentence` to the paragraph, after a space if need be.
void append_sentence(std::string& paragraph, std::string_view sentence);

/// The text made printable, and cut to `max_size` bytes, ending in "...", if it is longer.
std::string excerpt(std::string_view text, std::size_t max_size);

/// Says that `count` items did not fit, and where to find them.
std::string omission_note(std::size_t count);

}  // namespace lowtide
