#include "monitor/summary/actions.h"

#include <fmt/format.h>

#include <algorithm>

namespace lowtide {
namespace {

constexpr std::size_t most_rescues = 256;
constexpr std::size_t most_fixers = 256;
constexpr std::size_t most_remedies = 32;

const char* limit_behind(Threat threat) {
  if (threat == Threat::flag) return "--limit";
  return threat == Threat::cgroup ? "the cgroup's limit" : "the machine's size";
}

}  // namespace

std::string explain(const Alarm& alarm) {
  if (alarm.stalled) {
    return fmt::format("It spent {:.0f}% of its time waiting for memory.", *alarm.stalled);
  }
  auto text =
      fmt::format("{} was left below {}, and a save or a spike may need {}.",
                  format_size(alarm.room), limit_behind(alarm.threat), format_size(alarm.reserve));
  if (alarm.rate < MiB) return text;
  return text + fmt::format(" Memory grew {} per second, and stopping may take {}.",
                            format_size(alarm.rate), format_duration(alarm.lead));
}

void add_fixes(std::vector<Fix>& sums, const std::vector<Fix>& more) {
  for (const Fix& fix : more) {
    const auto sum = std::ranges::find(sums, fix.action, &Fix::action);
    if (sum == sums.end()) {
      if (sums.size() < most_remedies) sums.push_back(fix);
      continue;
    }
    sum->count = std::min(sum->count + fix.count, max_bytes);
    if (fix.bytes) sum->bytes = std::min(sum->bytes.value_or(0) + *fix.bytes, max_bytes);
    sum->seconds += fix.seconds;
    if (fix.detail) sum->detail = fix.detail;
  }
}

void Actions::add(const ProbeMessage& message) {
  if (message.rescue && rescues.size() < most_rescues) rescues.push_back(message);
  if (message.fixes.empty()) return;
  live_fixes_[message.pid] = message.fixes;
  if (message.event == "exit" || live_fixes_.size() > most_fixers) {
    const auto retired = message.event == "exit" ? message.pid : live_fixes_.begin()->first;
    add_fixes(past_fixes_, live_fixes_.extract(retired).mapped());
  }
}

std::vector<Fix> Actions::fixes() const {
  auto sums = past_fixes_;
  for (const auto& [pid, of_one] : live_fixes_) add_fixes(sums, of_one);
  return sums;
}

bool Actions::job_stopped_itself() const {
  return std::ranges::any_of(rescues, [](const ProbeMessage& message) {
    return message.rescue && message.rescue->by_job;
  });
}

}  // namespace lowtide
