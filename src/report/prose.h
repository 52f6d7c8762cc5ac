#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace lowtide {

struct Phrase {
  std::string_view text;
  bool is_code = false;
};

/// Splits a sentence into words and the code that it quotes in backticks. A name may hold backticks
/// itself: `known_name` is found whatever it holds, and others by where their words end.
std::vector<Phrase> phrases_of(std::string_view sentence, std::string_view known_name = {});

/// `printable`, and cut to `most_bytes` with "..." at the end if it is longer.
std::string excerpt(std::string_view text, std::size_t most_bytes);

/// Owns up to what a format has no room for.
std::string note_on_left_out(std::size_t count);

}  // namespace lowtide
