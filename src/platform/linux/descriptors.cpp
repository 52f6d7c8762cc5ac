#include "platform/linux/descriptors.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <climits>
#include <ctime>
#include <string>

#include "platform/linux/process.h"

namespace lowtide::host {
namespace {

/// Calls `visit(folder, entry, target)` for each descriptor, and returns how many there are.
template <typename Visit>
std::optional<std::int64_t> visit_descriptors(const fs::path& root, Pid pid, Visit visit) {
  const auto path = process_folder(root, pid) / "fd";
  const Fd folder = open_for_reading(path);
  const auto numbers = numbered_entries(path);
  if (!folder || !numbers) return std::nullopt;
  std::array<char, PATH_MAX> target{};
  for (const int number : *numbers) {
    if (number <= STDERR_FILENO) continue;
    const auto entry = std::to_string(number);
    const auto length = ::readlinkat(folder.get(), entry.c_str(), target.data(), target.size());
    if (length <= 0) continue;
    visit(folder.get(), entry.c_str(),
          std::string_view(target.data(), static_cast<std::size_t>(length)));
  }
  return std::ssize(*numbers);
}

bool is_shared_memory(std::string_view target) {
  return target.starts_with("/dev/shm/") || target.starts_with("/memfd:");
}

}  // namespace

std::optional<std::int64_t> scan_descriptors(const fs::path& root, Pid pid, Segments& segments) {
  return visit_descriptors(root, pid, [&](int folder, const char* entry, std::string_view target) {
    // By name first: stat on a file of a stalled network mount would hang the watcher.
    struct stat file{};
    if (is_shared_memory(target) && ::fstatat(folder, entry, &file, 0) == 0) {
      segments[{file.st_dev, file.st_ino}] = file.st_blocks * 512;
    }
  });
}

std::vector<Output> read_outputs(const fs::path& root, Pid pid) {
  std::vector<Output> outputs;
  visit_descriptors(root, pid, [&](int folder, const char* entry, std::string_view target) {
    if (!target.starts_with('/') || is_shared_memory(target)) return;
    struct stat link{};  // its mode tells how the file was opened
    if (::fstatat(folder, entry, &link, AT_SYMLINK_NOFOLLOW) != 0) return;
    struct stat file{};
    if ((link.st_mode & S_IWUSR) == 0 || ::fstatat(folder, entry, &file, 0) != 0) return;
    if (!S_ISREG(file.st_mode)) return;
    outputs.push_back({target, file.st_size, std::difftime(std::time(nullptr), file.st_mtime)});
  });
  return outputs;
}

}  // namespace lowtide::host
