#include "platform/linux/kernel_log.h"

#include <fcntl.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <chrono>

#include "base/text.h"

namespace lowtide::host {
namespace {

constexpr int most_records_at_once = 200'000;  // a flood must not hold the watcher for ever
constexpr std::int64_t kernel_priorities = 8;  // what a program writes there has a facility too

Seconds time_of_boot() {
  using namespace std::chrono;
  return duration<Seconds>(system_clock::now().time_since_epoch() -
                           steady_clock::now().time_since_epoch())
      .count();
}

}  // namespace

std::optional<LogLine> parse_kernel_record(std::string_view record, Seconds boot) {
  // "priority,sequence,microseconds,flags;text", and then lines of properties
  const auto semicolon = record.find(';');
  if (semicolon == std::string_view::npos) return std::nullopt;
  const auto fields = split(record.substr(0, semicolon), ",");
  if (fields.size() < 3) return std::nullopt;
  const auto priority = parse_integer(fields[0]);
  const auto microseconds = parse_integer(fields[2]);
  if (!priority || !microseconds || *priority >= kernel_priorities) return std::nullopt;
  const auto text = record.substr(semicolon + 1);
  return LogLine{boot + (static_cast<Seconds>(*microseconds) / 1e6),
                 std::string(text.substr(0, text.find('\n')))};
}

KernelLog::KernelLog(const fs::path& root)
    : device_(::open((root / "dev/kmsg").c_str(), O_RDONLY | O_NONBLOCK | O_CLOEXEC | O_NOCTTY)) {
  // Some containers put /dev/null or a terminal there. The real one refuses any other offset.
  if (device_ && (::isatty(device_.get()) != 0 || ::lseek(device_.get(), 1, SEEK_SET) >= 0)) {
    device_ = Fd();
  }
}

void KernelLog::skip_to_end() {
  if (device_) ::lseek(device_.get(), 0, SEEK_END);
}

void KernelLog::read_into(OomLog& log) {
  if (!device_) return;
  std::array<char, 8192> record{};  // a read gives one record, and fails if that does not fit
  for (int count = 0; count < most_records_at_once; ++count) {
    const auto size = ::read(device_.get(), record.data(), record.size());
    if (size < 0 && errno == EPIPE) continue;  // some were overwritten before we came
    if (size <= 0) return;
    const std::string_view text(record.data(), static_cast<std::size_t>(size));
    if (const auto line = parse_kernel_record(text, time_of_boot())) log.read(*line);
  }
}

}  // namespace lowtide::host
