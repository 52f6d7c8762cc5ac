#include "platform/linux/procfs.h"

#include <dirent.h>
#include <sys/sysmacros.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <memory>

#include "base/text.h"
#include "platform/linux/file_descriptor.h"

namespace lowtide {
namespace {

/// The kernel writes a space in a path as \040.
std::string unescape_octal(std::string_view text) {
  std::string plain;
  while (!text.empty()) {
    const auto code = text.size() >= 4 && text.front() == '\\' ? parse_integer(text.substr(1, 3), 8)
                                                               : std::nullopt;
    plain += code ? static_cast<char>(*code) : text.front();
    text.remove_prefix(code ? 4 : 1);
  }
  return plain;
}

}  // namespace

fs::path proc_path(const Process& process, const char* name) {
  return process.root() / "proc" / std::to_string(process.pid()) / name;
}

std::string read_or_empty(const fs::path& path) {
  return read_file(path).value_or("");
}

std::string reread(const File& file) {
  std::array<char, 4096> text{};
  const auto count = ::pread(fd_of(file), text.data(), text.size(), 0);
  if (count < 0) return {};
  return {text.data(), static_cast<std::size_t>(count)};
}

std::optional<std::int64_t> read_integer(const fs::path& path) {
  return parse_integer(trim(read_or_empty(path)));
}

std::optional<std::vector<int>> numbered_entries(const fs::path& folder) {
  const auto close = [](DIR* listing) { ::closedir(listing); };
  const std::unique_ptr<DIR, decltype(close)> listing(::opendir(folder.c_str()), close);
  if (!listing) return std::nullopt;
  std::vector<int> numbers;
  while (const dirent* entry = ::readdir(listing.get())) {
    if (const auto number = parse_integer(entry->d_name)) {
      numbers.push_back(static_cast<int>(*number));
    }
  }
  std::ranges::sort(numbers);
  return numbers;
}

std::optional<MemoryPressure> parse_pressure(std::string_view text) {
  // "some avg10=0.00 avg60=0.00 avg300=0.00 total=0", then the same for "full"
  const auto words = split(text, " =\n");
  if (words.size() < 12) return std::nullopt;
  const auto some = parse_decimal(words[2]);
  const auto full = parse_decimal(words[11]);
  if (!some || !full) return std::nullopt;
  return MemoryPressure{*some, *full};
}

std::optional<std::uint64_t> parse_device(std::string_view text, int base) {
  const auto colon = text.find(':');
  if (colon == std::string_view::npos) return std::nullopt;
  const auto major_number = parse_integer(text.substr(0, colon), base);
  const auto minor_number = parse_integer(text.substr(colon + 1), base);
  if (!major_number || !minor_number) return std::nullopt;
  return makedev(static_cast<unsigned>(*major_number), static_cast<unsigned>(*minor_number));
}

std::vector<Mount> read_mounts(const fs::path& mountinfo) {
  const auto text = read_or_empty(mountinfo);
  std::vector<Mount> mounts;
  for (const auto line : split(text, "\n")) {
    const auto fields = split(line);
    const auto dash = std::ranges::find(fields, "-");  // ends a list of optional fields
    if (dash - fields.begin() < 6 || fields.end() - dash < 3) continue;
    const auto device = parse_device(fields[2], 10);
    if (!device) continue;
    mounts.push_back({.device = *device,
                      .source_root = unescape_octal(fields[3]),
                      .point = unescape_octal(fields[4]),
                      .type = std::string(dash[1]),
                      .options = std::string(fields.back())});
  }
  return mounts;
}

}  // namespace lowtide
