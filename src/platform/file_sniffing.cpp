#include "platform/file_sniffing.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <utility>

#include "base/error.h"
#include "base/text.h"
#include "platform/folder.h"

namespace lowtide {
namespace {

using namespace std::string_view_literals;

constexpr std::size_t longest_excerpt = 120;

constexpr auto utf16 = "UTF-16 text; save it as UTF-8"sv;
constexpr std::array signatures{
    std::pair("version https://git-lfs"sv, "a Git LFS pointer; run `git lfs pull`"sv),
    std::pair("\x1f\x8b\x08"sv, "compressed with gzip; unpack it first"sv),
    std::pair("\x28\xb5\x2f\xfd"sv, "compressed with zstd; unpack it first"sv),
    std::pair("\xfd\x37zXZ"sv, "compressed with xz; unpack it first"sv),
    std::pair("PK\x03\x04"sv, "a zip archive; unpack it first"sv),
    std::pair("\xff\xfe{\0"sv, utf16),
    std::pair("\xfe\xff\0{"sv, utf16),
    std::pair("{\0\"\0"sv, utf16),
    std::pair("\0{\0\""sv, utf16)};

std::string_view name_of_type(fs::file_type type) {
  if (type == fs::file_type::directory) return "a folder";
  if (type == fs::file_type::fifo) return "a pipe";
  return type == fs::file_type::socket ? "a socket" : "a device";
}

std::optional<std::string_view> name_reply(std::string_view text) {
  if (text.starts_with('<')) return text.starts_with("<?xml") ? "an XML page" : "a web page";
  if (text.starts_with('{') && trim(text.substr(1)).starts_with("\"error\"")) {
    return "a server's error message";
  }
  return std::nullopt;
}

}  // namespace

void require_regular_file(const fs::path& path) {
  std::error_code error;
  const fs::file_type type = fs::status(path, error).type();
  if (std::error_code is_no_link; error.value() == ENOENT && fs::is_symlink(path, is_no_link)) {
    throw SystemError(
        fmt::format("cannot open {}, a link to {}", path.string(), follow_links(path).string()),
        ENOENT);
  }
  if (!error && type != fs::file_type::regular) {
    throw FormatError(
        fmt::format("{} is {}, not a regular file", path.string(), name_of_type(type)));
  }
}

std::optional<std::string> name_impostor(std::string_view head) {
  for (const auto& [signature, name] : signatures) {
    if (without_byte_order_mark(head).starts_with(signature)) return std::string(name);
  }
  const std::string text = excerpt_of(head);
  const auto reply = name_reply(text);
  if (!reply) return std::nullopt;
  return fmt::format("{}, probably from a download that failed: {}", *reply, text);
}

std::string excerpt_of(std::string_view head) {
  const auto start = trim(without_byte_order_mark(head)).substr(0, 4 * longest_excerpt);
  const std::string line = fmt::format("{}", fmt::join(split(start, " \t\r\n"), " "));
  if (std::ranges::any_of(line, [](unsigned char letter) { return letter < ' '; })) return {};
  return printable(line.substr(0, longest_excerpt)) + (line.size() > longest_excerpt ? "..." : "");
}

bool is_all_zeros(std::string_view bytes) {
  return bytes.find_first_not_of('\0') == std::string_view::npos;
}

}  // namespace lowtide
