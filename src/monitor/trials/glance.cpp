#include "monitor/trials/glance.h"

#include <unistd.h>

#include <ranges>

#include "base/error.h"
#include "base/text.h"
#include "monitor/recording/codec.h"

namespace lowtide::isolate {

std::optional<Sample> glance_at(const fs::path& recording) {
  const Fd file = open_for_reading(recording);
  std::string tail(32 * KiB, '\0');
  const off_t start = std::max<off_t>(::lseek(file.get(), 0, SEEK_END) - std::ssize(tail), 0);
  const auto length = ::pread(file.get(), tail.data(), tail.size(), start);
  tail.resize(static_cast<std::size_t>(std::max<ssize_t>(length, 0)));

  const auto lines = split(tail, "\n");
  for (const auto line : std::views::reverse(lines)) {
    try {
      const auto record = decode(line);
      if (record && std::holds_alternative<Sample>(*record)) return std::get<Sample>(*record);
    } catch (const Error&) {
      continue;  // the first line and the last may be cut
    }
  }
  return std::nullopt;
}

}  // namespace lowtide::isolate
