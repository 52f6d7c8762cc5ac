#pragma once

#include <optional>
#include <string_view>
#include <vector>

#include "platform/linux/oom_log.h"

namespace lowtide::host {

/// A line of `journalctl --output=short-unix`: "1700000000.123456 host earlyoom[7]: text".
LogLine parse_journal_line(std::string_view line);

/// The kills that systemd's journal holds for one boot and a span of time, as far as this user may
/// read it. Nothing if there is no journalctl, or if it fails or takes longer than `patience`.
std::optional<std::vector<LoggedKill>> read_journal(std::string_view boot_id, Seconds since,
                                                    Seconds until, Seconds patience);

}  // namespace lowtide::host
