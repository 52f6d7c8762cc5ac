#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace lowtide {

std::string_view trim(std::string_view text);
std::string_view without_byte_order_mark(std::string_view text);
std::string lower_case(std::string_view text);

/// The non-empty pieces between any of `separators`.
std::vector<std::string_view> split(std::string_view text, std::string_view separators = " \t\n");

/// Both take the whole text or nothing.
std::optional<std::int64_t> parse_integer(std::string_view text, int base = 10);
std::optional<double> parse_decimal(std::string_view text);

/// The number after `key` in the kernel's "key value" lines. A "kB" after it is applied.
std::optional<std::int64_t> keyed_number(std::string_view lines, std::string_view key);

/// The words as a shell would take them.
std::string shell_line(const std::vector<std::string>& words);

/// Escapes control characters and broken UTF-8, so that a job's text cannot drive a terminal.
std::string printable(std::string_view text);

}  // namespace lowtide
