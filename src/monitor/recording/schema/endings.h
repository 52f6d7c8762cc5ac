#pragma once

#include "monitor/recording/records/endings.h"
#include "monitor/recording/schema/common.h"

/// The JSON names of the fields in records/endings.h. See schema.h.
namespace lowtide::schema {

void fields(Is<OomSources> auto& sources, auto visit) {
  visit("time", sources.time);
  visit("watcher", sources.watcher);
  visit("kernel_log", sources.kernel_log);
  visit("pid_namespace", sources.pid_namespace);
  visit("cgroup", sources.cgroup);
  visit("whole_group", sources.whole_group);
  visit("counter", sources.counter);
  visit("kills", sources.kills);
}

void fields(Is<Victim> auto& victim, auto visit) {
  visit("pid", victim.pid);
  visit("name", victim.name);
  visit("role", victim.role);
  visit("rank", victim.rank);
  visit("bytes", victim.bytes);
}

void fields(Is<OomKill> auto& kill, auto visit) {
  visit("time", kill.time);
  visit("killer", kill.killer);
  visit("victim", kill.victim);
  visit("place", kill.place);
  visit("source", kill.source);
  visit("cgroup", kill.cgroup);
  visit("limit", kill.limit);
  visit("whole_group", kill.whole_group);
  visit("inferred", kill.inferred);
  visit("counter", kill.counter);
  visit("log", kill.log);
}

void fields(Is<GpuOom> auto& oom, auto visit) {
  visit("requested", oom.requested);
  visit("capacity", oom.capacity);
  visit("free", oom.free);
  visit("allowed", oom.allowed);
  visit("allocated", oom.allocated);
  visit("unused", oom.unused);
}

void fields(Is<DescriptorUse> auto& use, auto visit) {
  visit("pid", use.pid);
  visit("open", use.open);
  visit("limit", use.limit);
}

void fields(Is<ExceptionInfo> auto& failure, auto visit) {
  visit("class", failure.type);
  visit("message", failure.message);
  visit("line", failure.line);
  visit("function", failure.function);
  visit("causes", failure.causes);
  visit("holders", failure.holders);
  visit("descriptors", failure.descriptors);
  visit("in_cell", failure.in_cell);
}

void fields(Is<CommitUse> auto& use, auto visit) {
  visit("charge", use.charge);
  visit("limit", use.limit);
  visit("max_limit", use.max_limit);
  visit("job", use.job);
}

void fields(Is<ExitConditions> auto& conditions, auto visit) {
  visit("time", conditions.time);
  visit("other_kills", conditions.other_kills);
  visit("journal", conditions.journal);
  visit("dev_shm_size", conditions.dev_shm_size);
  visit("dev_shm_first", conditions.dev_shm_first);
  visit("dev_shm_last", conditions.dev_shm_last);
  visit("dev_shm_time", conditions.dev_shm_time);
  visit("descriptors", conditions.descriptors);
  visit("bus_error", conditions.bus_error);
  visit("commit", conditions.commit);
}

void fields(Is<Ending> auto& ending, auto visit) {
  visit("time", ending.time);
  visit("outcome", ending.outcome);
  visit("exit_code", ending.exit_code);
  visit("signal", ending.signal);
}

}  // namespace lowtide::schema
