#pragma once

#include "monitor/recording/records/rescue.h"
#include "monitor/recording/schema/common.h"

/// The JSON names of the fields in records/rescue.h. See schema.h.
namespace lowtide::schema {

void fields(Is<RescueReadiness> auto& readiness, auto visit) {
  visit("polls", readiness.polls);
  visit("told", readiness.stop_seen);
  visit("gap", readiness.poll_interval);
  visit("state", readiness.state_bytes);
  visit("listens", readiness.listens);
  visit("sigterm", readiness.has_sigterm);
  visit("spared", readiness.is_spared);
}

void fields(Is<RescuedFile> auto& file, auto visit) {
  visit("name", file.name);
  visit("role", file.role);
  visit("class", file.type);
  visit("bytes", file.bytes);
  visit("form", file.form);
  visit("variable", file.variable);
}

void fields(Is<FrameworkCheckpoint> auto& checkpoint, auto visit) {
  visit("framework", checkpoint.framework);
  visit("path", checkpoint.path);
  visit("bytes", checkpoint.bytes);
  visit("kept", checkpoint.kept);
}

void fields(Is<Omission> auto& omission, auto visit) {
  visit("what", omission.what);
  visit("obstacle", omission.obstacle);
  visit("error", omission.error);
}

void fields(Is<Rescue> auto& rescue, auto visit) {
  visit("by_job", rescue.by_job);
  visit("saved", rescue.saved);
  visit("loaded", rescue.loaded);
  visit("files", rescue.files);
  visit("fault", rescue.fault);
  visit("first_weights", rescue.first_weights);
  visit("last_weights", rescue.last_weights);
  visit("trigger", rescue.trigger);
  visit("checkpoint", rescue.checkpoint);
  visit("omissions", rescue.omissions);
  visit("obstacle", rescue.obstacle);
  visit("updates", rescue.updates);
  visit("rewound", rescue.is_rewound);
  visit("unswapped", rescue.is_unswapped);
  visit("before_bookkeeping", rescue.is_before_bookkeeping);
}

void fields(Is<Alarm> auto& alarm, auto visit) {
  visit("time", alarm.time);
  visit("threat", alarm.threat);
  visit("room", alarm.headroom);
  visit("reserve", alarm.reserve);
  visit("rate", alarm.rate);
  visit("lead", alarm.lead_time);
  visit("stalled", alarm.stall_percent);
}

void fields(Is<FirstStep> auto& step, auto visit) {
  visit("loaded", step.loaded);
  visit("weights", step.weights);
}

void fields(Is<Fix> auto& fix, auto visit) {
  visit("action", fix.action);
  visit("count", fix.count);
  visit("bytes", fix.bytes);
  visit("seconds", fix.seconds);
  visit("detail", fix.detail);
}

}  // namespace lowtide::schema
