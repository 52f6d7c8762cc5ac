#include "monitor/supervise/rescuer.h"

#include <algorithm>

#include "monitor/summary/actions.h"

namespace lowtide {
namespace {

constexpr Seconds time_to_answer = 30;

bool polls(const ProbeMessage& message) {
  return message.readiness && message.readiness->polls > 0;
}

}  // namespace

RescuePlanner::Reading Rescuer::read(const std::optional<Room>& real) const {
  const auto& last = journal_.summary().last;
  RescuePlanner::Reading reading{.now = journal_.now(),
                                 .room = {.bytes = max_bytes, .limit = max_bytes},
                                 .stalled = sampler_.surroundings().stalled(),
                                 .swaps = last && last->swap >= MiB,
                                 .saving = sampler_.progress().any(&ProbeMessage::saving)};
  if (real) {
    reading.room = *real;
    reading.room.bytes -= last_headroom_of(real->limit);
  }
  if (const Bytes left = budget_.value_or(0) - sampler_.usage().total();
      budget_ && left < reading.room.bytes) {
    reading.room = {.bytes = left, .limit = *budget_, .threat = Threat::flag};
  }
  for (const auto& [pid, message] : sampler_.progress().processes()) {
    if (!message.readiness || message.event == "exit") continue;
    Readiness& all = reading.readiness;
    all.polls += message.readiness->polls;
    all.gap = std::max(all.gap, message.readiness->gap);
    all.state = std::min(all.state + message.readiness->state, max_bytes);
    reading.work += message.steps + message.readiness->polls;
  }
  return reading;
}

RescueState Rescuer::look(const std::optional<Room>& real) {
  auto reading = read(real);
  planner_.observe(reading);
  if (!alarm_ && !is_done_ && planner_.assess(reading)) {
    if (reading.room.threat == Threat::flag) {  // no job is stopped on an estimate
      sampler_.survey_now();
      reading = read(real);
    }
    if (const auto alarm = planner_.assess(reading)) raise(*alarm);
  }
  is_last_chance_ = is_last_chance_ || (alarm_ && RescuePlanner::is_last_chance(reading.room));

  // A job that has not been told is left to come to its next step, for as long as memory lasts.
  // Stalls have no such end.
  const auto since = alarm_ && planner_.is_stalled() ? alarm_->time : told_at_;
  const Seconds allowed = time_to_answer + (3 * alarm_.value_or(Alarm{}).lead);
  return {.can_answer = reading.work > 0 && !has_failed_,
          .is_overdue = since && reading.now > *since + allowed,
          .is_done = is_done_};
}

void Rescuer::raise(const Alarm& alarm) {
  alarm_ = alarm;
  journal_.recorder().write(alarm);
  journal_.say("asking the job to save and stop. " + explain(alarm));
}

void Rescuer::heard(const ProbeMessage& message) {
  const bool knows = message.readiness && message.readiness->told;
  if (!told_at_ && (knows || message.stopping) && polls(message)) told_at_ = message.time;
  if (!message.rescue) return;
  if (const auto& fault = message.rescue->fault) {
    has_failed_ = true;
    journal_.notice("the job goes on, since its state could not be saved: " + *fault);
  } else if (message.rescue->by_job || !polls(message)) {
    is_done_ = true;
  }
}

bool Rescuer::awaits_a_poller() const {
  return std::ranges::any_of(sampler_.progress().processes(), [](const auto& entry) {
    const ProbeMessage& message = entry.second;
    return message.rank && polls(message) && !message.stopping && message.event != "exit";
  });
}

RescueOrder Rescuer::order(bool is_out_of_time) const {
  if (is_out_of_time || is_last_chance_) return RescueOrder::now;
  return alarm_ ? RescueOrder::soon : RescueOrder::none;
}

}  // namespace lowtide
