#include "platform/linux/file_descriptor.h"

#include <dirent.h>
#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <memory>

#include "base/error.h"
#include "base/text.h"

namespace lowtide {

Fd::~Fd() {
  if (fd_ < 0) return;
  const int saved_errno = errno;  // callers read errno after locals have gone out of scope
  ::close(fd_);
  errno = saved_errno;
}

Pipe::Pipe() {
  std::array<int, 2> ends{};
  if (::pipe2(ends.data(), O_CLOEXEC) != 0) throw SystemError("cannot make a pipe", last_error());
  read_end = Fd(ends[0]);
  write_end = Fd(ends[1]);
}

Fd open_for_reading(const fs::path& path) {
  return Fd(::open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK | O_NOCTTY));
}

std::optional<std::string> reread(const Fd& file) {
  std::array<char, 4096> text{};
  const auto count = ::pread(file.get(), text.data(), text.size(), 0);
  if (count < 0) return std::nullopt;
  return std::string(text.data(), static_cast<std::size_t>(count));
}

bool write_all(int fd, std::string_view& data) {
  while (!data.empty()) {
    const auto count = TEMP_FAILURE_RETRY(::write(fd, data.data(), data.size()));
    if (count < 0) return false;
    data.remove_prefix(static_cast<std::size_t>(count));
  }
  return true;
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

}  // namespace lowtide
