#include "monitor/policy/sigterm_policy.h"

#include <algorithm>

namespace lowtide {
namespace {

constexpr Seconds wake_interval = 0.25;
constexpr Seconds time_to_begin_saving = 25;  // Slurm and Kubernetes send SIGKILL after 30 s
constexpr Seconds time_after_saving = 5;

RescueReadiness readiness_of(const ProbeMessage& message) {
  return message.event == "exit" ? RescueReadiness{}
                                 : message.readiness.value_or(RescueReadiness{});
}

}  // namespace

bool SigtermPolicy::is_awaiting(const Probes& probes) const {
  return is_for_all_ && !is_overdue_ && std::ranges::any_of(probes, [](const auto& entry) {
           const RescueReadiness readiness = readiness_of(entry.second);
           return readiness.listens || readiness.is_spared;
         });
}

SigtermPolicy::Actions SigtermPolicy::decide(Seconds now, const Probes& probes, bool has_alarm) {
  Actions actions;
  std::erase_if(deadlines_, [&](const auto& entry) { return !probes.contains(entry.first); });
  const bool is_any_saving =
      std::ranges::any_of(probes, [](const auto& entry) { return entry.second.saving; });
  for (const auto& [pid, message] : probes) {
    const RescueReadiness readiness = readiness_of(message);
    const bool is_signalled = is_for_all_ || readiness.has_sigterm;
    const bool is_wanted = is_signalled || (has_alarm && readiness.polls == 0);
    if (is_wanted && readiness.listens && !message.saving && !message.stopping &&
        now >= next_wake_) {
      actions.wake.push_back(pid);
    }
    if (!is_signalled || !(readiness.listens || readiness.is_spared)) continue;
    Seconds& deadline = deadlines_.try_emplace(pid, now + time_to_begin_saving).first->second;
    if (is_any_saving) deadline = std::max(deadline, now + time_after_saving);
    if (now <= deadline) continue;
    is_overdue_ = true;
    if (readiness.is_spared) actions.kill.push_back(pid);
  }
  if (!actions.wake.empty()) next_wake_ = now + wake_interval;
  return actions;
}

}  // namespace lowtide
