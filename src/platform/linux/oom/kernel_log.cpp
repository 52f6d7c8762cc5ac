#include <unistd.h>

#include <array>
#include <cerrno>
#include <chrono>

#include "platform/linux/file_descriptor.h"
#include "platform/linux/oom/log_parser.h"
#include "platform/oom_kills.h"

namespace lowtide {
namespace {

constexpr int max_records_per_read = 200'000;  // a flood of messages must not stall the watcher

Seconds time_of_boot() {
  using namespace std::chrono;
  return duration<Seconds>(system_clock::now().time_since_epoch() -
                           steady_clock::now().time_since_epoch())
      .count();
}

}  // namespace

struct KernelOomLog::Native {
  Fd kmsg;
  OomLogParser parser;
};

KernelOomLog::KernelOomLog(const fs::path& root) : native_(std::make_shared<Native>()) {
  Fd kmsg = open_for_reading(root / "dev/kmsg");
  // Some containers put /dev/null or a terminal there. The real device refuses a non-zero offset.
  if (kmsg && ::isatty(kmsg.get()) == 0 && ::lseek(kmsg.get(), 1, SEEK_SET) < 0) {
    native_->kmsg = std::move(kmsg);
  }
}

bool KernelOomLog::is_readable() const {
  return static_cast<bool>(native_->kmsg);
}

void KernelOomLog::skip_to_end() {
  if (is_readable()) ::lseek(native_->kmsg.get(), 0, SEEK_END);
}

bool KernelOomLog::read_new_lines() {
  if (!is_readable()) return false;
  std::array<char, 8192> record{};  // a read gives one record, and fails if that does not fit
  for (int count = 0; count < max_records_per_read; ++count) {
    const auto size = ::read(native_->kmsg.get(), record.data(), record.size());
    if (size < 0 && errno == EPIPE) continue;  // the kernel overwrote some unread records
    if (size <= 0) break;
    const std::string_view text(record.data(), static_cast<std::size_t>(size));
    if (const auto line = parse_kernel_record(text, time_of_boot())) native_->parser.read(*line);
  }
  return native_->parser.has_kills();
}

std::vector<LoggedKill> KernelOomLog::take_kills() {
  return native_->parser.take_kills();
}

}  // namespace lowtide
