#pragma once

#include <optional>
#include <string_view>

#include "platform/file.h"
#include "platform/linux/oom_log.h"

namespace lowtide::host {

/// One record of /dev/kmsg, on a machine that booted at `boot`. Nothing unless the kernel wrote it.
std::optional<LogLine> parse_kernel_record(std::string_view record, Seconds boot);

/// The kernel's log of this boot. Most distributions let only root read it.
class KernelLog {
 public:
  explicit KernelLog(const fs::path& root);

  [[nodiscard]] bool is_readable() const { return static_cast<bool>(device_); }

  void skip_to_end();

  /// Passes on what has been logged since the last call. It never waits.
  void read_into(OomLog& log);

 private:
  Fd device_;
};

}  // namespace lowtide::host
