#include "base/file_sniffing.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <utility>

#include "base/text.h"

namespace lowtide {
namespace {

using namespace std::string_view_literals;

constexpr std::size_t max_excerpt_length = 120;

constexpr auto utf16_description = "UTF-16 text; save it as UTF-8"sv;
constexpr std::array file_signatures{
    std::pair("version https://git-lfs"sv, "a Git LFS pointer; run `git lfs pull`"sv),
    std::pair("\x1f\x8b\x08"sv, "compressed with gzip; unpack it first"sv),
    std::pair("\x28\xb5\x2f\xfd"sv, "compressed with zstd; unpack it first"sv),
    std::pair("\xfd\x37zXZ"sv, "compressed with xz; unpack it first"sv),
    std::pair("PK\x03\x04"sv, "a zip archive; unpack it first"sv),
    std::pair("\xff\xfe{\0"sv, utf16_description),
    std::pair("\xfe\xff\0{"sv, utf16_description),
    std::pair("{\0\"\0"sv, utf16_description),
    std::pair("\0{\0\""sv, utf16_description)};

}  // namespace

std::optional<std::string> describe_wrong_file(std::string_view head) {
  for (const auto& [signature, description] : file_signatures) {
    if (without_byte_order_mark(head).starts_with(signature)) return std::string(description);
  }
  const std::string text = excerpt_of(head);
  const auto failed_download = [&](std::string_view what) {
    return fmt::format("{}, probably from a download that failed: {}", what, text);
  };
  if (text.starts_with("<?xml")) return failed_download("an XML page");
  if (text.starts_with('<')) return failed_download("a web page");
  const bool is_error = text.starts_with('{') && trim(text.substr(1)).starts_with("\"error\"");
  return is_error ? std::optional(failed_download("a server's error message")) : std::nullopt;
}

std::string excerpt_of(std::string_view head) {
  const auto start = trim(without_byte_order_mark(head)).substr(0, 4 * max_excerpt_length);
  const std::string line = fmt::format("{}", fmt::join(split(start, " \t\r\n"), " "));
  if (std::ranges::any_of(line, [](unsigned char letter) { return letter < ' '; })) return {};
  return printable(line.substr(0, max_excerpt_length)) +
         (line.size() > max_excerpt_length ? "..." : "");
}

bool is_all_zeros(std::string_view bytes) {
  return bytes.find_first_not_of('\0') == std::string_view::npos;
}

}  // namespace lowtide
