#include "platform/line_reader.h"

#include <unistd.h>

#include <array>

#include "base/error.h"

namespace lowtide {

std::optional<LineReader::Line> LineReader::next() {
  while (true) {
    const auto rest = std::string_view(buffer_).substr(start_);
    if (const auto end = rest.find('\n'); end != std::string_view::npos) {
      start_ += end + 1;
      if (std::exchange(skipping_, false)) continue;
      return Line{rest.substr(0, end), true};
    }
    if (skipping_ || rest.size() > longest_) {
      start_ = buffer_.size();
      if (!std::exchange(skipping_, true)) return Line{rest, true};
    }
    if (!refill()) {
      start_ = buffer_.size();
      return buffer_.empty() ? std::nullopt : std::optional(Line{buffer_, false});
    }
  }
}

bool LineReader::refill() {
  buffer_.erase(0, std::exchange(start_, 0));
  std::array<char, 16384> chunk;  // NOLINT(*-member-init): read() fills what is used
  const auto count = TEMP_FAILURE_RETRY(::read(file_.get(), chunk.data(), chunk.size()));
  if (count < 0) throw SystemError("cannot read", errno);
  buffer_.append(chunk.data(), static_cast<std::size_t>(count));
  return count > 0;
}

}  // namespace lowtide
