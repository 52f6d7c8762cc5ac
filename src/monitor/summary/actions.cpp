#include "monitor/summary/actions.h"

#include <algorithm>

namespace lowtide {
namespace {

constexpr std::size_t max_rescues = 256;
constexpr std::size_t max_running_totals = 256;
constexpr std::size_t max_kinds_of_fix = 32;

}  // namespace

void add_fixes(std::vector<Fix>& totals, const std::vector<Fix>& fixes) {
  for (const Fix& fix : fixes) {
    const auto total = std::ranges::find(totals, fix.action, &Fix::action);
    if (total == totals.end()) {
      if (totals.size() < max_kinds_of_fix) totals.push_back(fix);
      continue;
    }
    total->count = std::min(total->count + fix.count, max_bytes);
    if (fix.bytes) total->bytes = std::min(total->bytes.value_or(0) + *fix.bytes, max_bytes);
    total->seconds += fix.seconds;
    if (fix.detail) total->detail = fix.detail;
  }
}

void Actions::add(const ProbeMessage& message) {
  if (message.rescue && rescues.size() < max_rescues) rescues.push_back(message);
  if (message.fixes.empty()) return;
  running_totals_[message.pid] = message.fixes;
  if (message.event == "exit" || running_totals_.size() > max_running_totals) {
    const Pid dropped = message.event == "exit" ? message.pid : running_totals_.begin()->first;
    add_fixes(final_totals_, running_totals_.extract(dropped).mapped());
  }
}

std::vector<Fix> Actions::fixes() const {
  auto totals = final_totals_;
  for (const auto& [pid, of_process] : running_totals_) add_fixes(totals, of_process);
  return totals;
}

std::optional<RescueTrigger> Actions::trigger() const {
  if (rescues.empty()) return alarm ? std::optional(RescueTrigger::memory) : std::nullopt;
  return rescues.front().rescue.value_or(Rescue{}).trigger;
}

bool Actions::job_stopped_itself() const {
  return std::ranges::any_of(rescues, [](const ProbeMessage& message) {
    return message.rescue && message.rescue->by_job;
  });
}

}  // namespace lowtide
