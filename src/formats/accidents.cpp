#include "formats/accidents.h"

#include <fmt/ranges.h>

#include <algorithm>

#include "base/folder.h"
#include "base/text.h"
#include "formats/archive.h"

namespace lowtide {
namespace {

constexpr std::size_t longest_excerpt = 120;

bool is_all_zeros(std::string_view bytes) {
  return bytes.find_first_not_of('\0') == std::string_view::npos;
}

std::string_view name_of(fs::file_type type) {
  if (type == fs::file_type::directory) return "a folder";
  if (type == fs::file_type::fifo) return "a pipe";
  return type == fs::file_type::socket ? "a socket" : "a device";
}

}  // namespace

InputFile open_regular(const fs::path& path) {
  std::error_code error;
  const fs::file_type type = fs::status(path, error).type();
  if (std::error_code is_no_link; error.value() == ENOENT && fs::is_symlink(path, is_no_link)) {
    throw SystemError(
        fmt::format("cannot open {}, a link to {}", path.string(), follow_links(path).string()),
        ENOENT);
  }
  if (!error && type != fs::file_type::regular) {
    throw FormatError(fmt::format("{} is {}, not a regular file", path.string(), name_of(type)));
  }
  return InputFile(path);
}

void refuse_placeholder(const fs::path& path, std::string_view head) {
  if (head.empty()) throw_damaged(path, "it is empty");
  if (is_all_zeros(head)) {
    throw_damaged(path, "it starts with zeros, as an unfinished download or write does");
  }
  const std::string text = excerpt_of(head);
  if (text.starts_with("version https://git-lfs")) {
    throw FormatError(path.string() + " is a Git LFS pointer; run `git lfs pull`");
  }
  std::string_view what;
  if (text.starts_with('<')) what = text.starts_with("<?xml") ? "an XML page" : "a web page";
  if (text.starts_with('{') && trim(std::string_view(text).substr(1)).starts_with("\"error\"")) {
    what = "a server's error message";
  }
  if (what.empty()) return;
  throw FormatError(
      fmt::format("{} is {}, probably from a download that failed: {}", path.string(), what, text));
}

std::string excerpt_of(std::string_view head) {
  const auto words = split(bare_text(head).substr(0, 4 * longest_excerpt), " \t\r\n");
  const std::string line = fmt::format("{}", fmt::join(words, " "));
  if (std::ranges::any_of(line, [](unsigned char letter) { return letter < ' '; })) return {};
  return printable(line.substr(0, longest_excerpt)) + (line.size() > longest_excerpt ? "..." : "");
}

bool ends_in_zeros(const InputFile& file, Bytes at_least) {
  return file.size() >= at_least && is_all_zeros(file.text(file.size() - at_least, at_least));
}

void noting_zeros(const InputFile& file, const std::function<void()>& read) {
  try {
    read();
  } catch (const CorruptError& error) {
    if (!ends_in_zeros(file)) throw;
    throw CorruptError(fmt::format("{}; {}", error.what(), zeros_remark));
  }
}

std::string_view bare_text(std::string_view text) {
  constexpr std::string_view byte_order_mark = "\xef\xbb\xbf";
  return trim(text.substr(text.starts_with(byte_order_mark) ? byte_order_mark.size() : 0));
}

}  // namespace lowtide
