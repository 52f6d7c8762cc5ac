#include "platform/line_reader.h"

#include <array>

namespace lowtide {

std::optional<LineReader::Line> LineReader::next() {
  while (true) {
    const auto rest = std::string_view(buffer_).substr(start_);
    if (const auto end = rest.find('\n'); end != std::string_view::npos) {
      start_ += end + 1;
      if (std::exchange(skipping_, false)) continue;
      return Line{rest.substr(0, end), true};
    }
    if (skipping_ || rest.size() > max_length_) {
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
  std::error_code error;
  const std::size_t count = file_.read(chunk, error);
  if (error) throw SystemError("cannot read", error);
  buffer_.append(chunk.data(), count);
  return count > 0;
}

}  // namespace lowtide
