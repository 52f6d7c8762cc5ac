#pragma once

#include <string>
#include <string_view>
#include <vector>

/// Each of these makes any text safe: it starts no markup, link, mention or new line.
namespace lowtide::markdown {

std::string words(std::string_view text);
std::string code(std::string_view text);
std::string code_block(const std::vector<std::string>& lines);

/// Words, with what they quote in backticks as code.
std::string prose(std::string_view sentence, std::string_view known_name = {});

/// Makes what the others return fit for a table.
std::string cell(std::string_view markup);

}  // namespace lowtide::markdown
