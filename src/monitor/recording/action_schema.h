#pragma once

#include "monitor/recording/actions.h"
#include "monitor/recording/schema_tools.h"

/// The JSON names of everything in actions.h.
namespace lowtide::schema {

constexpr auto names(Threat /*tag*/) {
  return std::array{"machine"sv, "cgroup"sv, "flag"sv, "stalls"sv};
}
constexpr auto names(RescueOrder /*tag*/) {
  return std::array{"none"sv, "soon"sv, "now"sv};
}

void fields(Is<Alarm> auto& alarm, auto visit) {
  visit("time", alarm.time);
  visit("threat", alarm.threat);
  visit("room", alarm.room);
  visit("reserve", alarm.reserve);
  visit("rate", alarm.rate);
  visit("lead", alarm.lead);
  visit("stalled", alarm.stalled);
}

void fields(Is<Readiness> auto& readiness, auto visit) {
  visit("polls", readiness.polls);
  visit("told", readiness.told);
  visit("gap", readiness.gap);
  visit("state", readiness.state);
}

void fields(Is<RescuedFile> auto& file, auto visit) {
  visit("name", file.name);
  visit("role", file.role);
  visit("class", file.type);
  visit("bytes", file.bytes);
}

void fields(Is<Rescue> auto& rescue, auto visit) {
  visit("by_job", rescue.by_job);
  visit("saved", rescue.saved);
  visit("loaded", rescue.loaded);
  visit("files", rescue.files);
  visit("fault", rescue.fault);
  visit("first_weights", rescue.first_weights);
  visit("last_weights", rescue.last_weights);
}

void fields(Is<Fix> auto& fix, auto visit) {
  visit("action", fix.action);
  visit("count", fix.count);
  visit("bytes", fix.bytes);
  visit("seconds", fix.seconds);
  visit("detail", fix.detail);
}

}  // namespace lowtide::schema
