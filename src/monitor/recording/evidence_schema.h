#pragma once

#include "monitor/recording/evidence.h"
#include "monitor/recording/schema_tools.h"

/// The JSON names of everything in evidence.h.
namespace lowtide::schema {

constexpr auto names(Killer /*tag*/) {
  return std::array{"kernel"sv, "systemd-oomd"sv, "earlyoom"sv};
}

void fields(Is<Lookout> auto& lookout, auto visit) {
  visit("time", lookout.time);
  visit("watcher", lookout.watcher);
  visit("kernel_log", lookout.kernel_log);
  visit("pid_namespace", lookout.pid_namespace);
  visit("cgroup", lookout.cgroup);
  visit("whole_group", lookout.whole_group);
  visit("counter", lookout.counter);
  visit("kills", lookout.kills);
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

void fields(Is<DescriptorUse> auto& use, auto visit) {
  visit("pid", use.pid);
  visit("open", use.open);
  visit("limit", use.limit);
}

void fields(Is<Failure> auto& failure, auto visit) {
  visit("class", failure.type);
  visit("message", failure.message);
  visit("line", failure.line);
  visit("function", failure.function);
  visit("causes", failure.causes);
  visit("holders", failure.holders);
  visit("descriptors", failure.descriptors);
}

void fields(Is<Inquest> auto& inquest, auto visit) {
  visit("time", inquest.time);
  visit("other_kills", inquest.other_kills);
  visit("journal", inquest.journal);
  visit("dev_shm_size", inquest.dev_shm_size);
  visit("dev_shm_first", inquest.dev_shm_first);
  visit("dev_shm_last", inquest.dev_shm_last);
  visit("dev_shm_time", inquest.dev_shm_time);
  visit("descriptors", inquest.descriptors);
  visit("bus_error", inquest.bus_error);
}

}  // namespace lowtide::schema
