#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "report/passage.h"
#include "report/table.h"

/// Prose and tables for a GitHub issue.
namespace lowtide::markdown {

// GitHub takes 65,536 characters, and the reporter needs some. So each part has its share.
inline constexpr std::size_t room_for_findings = 18'000;
inline constexpr std::size_t room_for_table = 7'500;
inline constexpr std::size_t room_for_passage = 3'500;
inline constexpr std::size_t room_for_list = 2'500;
inline constexpr std::size_t longest_command = 2'000;
inline constexpr std::size_t longest_sentence = 1'000;
inline constexpr std::size_t longest_name = 300;

/// As many whole `pieces` as fit in `room`, and a line that owns up to the rest.
std::string fitted(const std::vector<std::string>& pieces, std::size_t room);

std::string name(std::string_view text);
std::string passage_sections(const std::vector<Passage>& passages);
std::string table_section(const Table& table);

}  // namespace lowtide::markdown
