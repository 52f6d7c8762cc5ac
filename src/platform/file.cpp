#include "platform/file.h"

#include <array>

namespace lowtide {

std::optional<std::string> read_file(const fs::path& path, std::error_code& error) {
  const File file(path, OpenMode::read);
  error = file.open_error();
  std::string text;
  std::array<char, 4096> chunk{};
  while (!error) {
    const std::size_t count = file.read(chunk, error);
    if (count == 0 && !error) return text;
    text.append(chunk.data(), count);
  }
  return std::nullopt;
}

std::optional<std::string> read_file(const fs::path& path) {
  std::error_code ignored;
  return read_file(path, ignored);
}

}  // namespace lowtide
