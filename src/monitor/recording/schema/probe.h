#pragma once

#include "monitor/recording/records/probe.h"
#include "monitor/recording/schema/common.h"

/// The JSON names of the fields in records/probe.h. See schema.h.
namespace lowtide::schema {

void fields(Is<ProbeMessage> auto& message, auto visit) {
  visit("time", message.time);
  visit("pid", message.pid);
  visit("event", message.event);
  visit("moment", message.moment);
  visit("role", message.role);
  visit("rank", message.rank);
  visit("phase", message.phase);
  visit("ended", message.ended);
  visit("marks_validation", message.marks_validation);
  visit("epoch_opening", message.epoch_opening);
  visit("workers_leaving", message.workers_leaving);
  visit("saving", message.saving);
  visit("stopping", message.stopping);
  visit("path", message.path);
  visit("line", message.line);
  visit("steps", message.steps);
  visit("counts", message.counts);
  visit("heap_used", message.heap_used);
  visit("heap_free", message.heap_free);
  visit("gpu_allocated", message.gpu_allocated);
  visit("gpu_reserved", message.gpu_reserved);
  visit("gpu_peak_reserved", message.gpu_peak_reserved);
  visit("gpu_recent_reserved", message.gpu_recent_reserved);
  visit("gpu_peaks", message.gpu_peaks);
  visit("gpus", message.gpus);
  visit("gpu_ooms", message.gpu_ooms);
  visit("gpu_account", message.gpu_account);
  visit("height", message.height);
  visit("versions", message.versions);
  visit("fault", message.fault);
  visit("gpu_oom", message.gpu_oom);
  visit("failure", message.failure);
  visit("notice", message.notice);
  visit("readiness", message.readiness);
  visit("rescue", message.rescue);
  visit("fixes", message.fixes);
  visit("first_step", message.first_step);
  visit("input_ranges", message.input_ranges);
  visit("nan", message.nan);
  visit("large_input", message.large_input);
  visit("simulation", message.simulation);
  visit("cell_event", message.cell_event);
  visit("inventory", message.inventory);
  visit("census", message.census);
  visit("cell", message.cell);
}

void fields(Is<ProbeReply> auto& reply, auto visit) {
  visit("guarded", reply.may_end_job);
  visit("stop", reply.stop);
  visit("wait", reply.wait);
  visit("last_epoch", reply.last_epoch);
  visit("started_over", reply.started_over);
  visit("rescue", reply.rescue);
  visit("sigterm", reply.sigterm);
  visit("ending", reply.is_ending);
  visit("census", reply.census);
}

}  // namespace lowtide::schema
