#pragma once

#include "monitor/recording/records/census.h"
#include "monitor/recording/schema/common.h"

/// The JSON names of the fields in records/census.h. See schema.h.
namespace lowtide::schema {

void fields(Is<Addition> auto& addition, auto visit) {
  visit("line", addition.line);
  visit("how", addition.how);
  visit("target", addition.target);
  visit("value", addition.value);
  visit("needs_graph", addition.needs_graph);
}

void fields(Is<Holder> auto& holder, auto visit) {
  visit("path", holder.path);
  visit("kind", holder.kind);
  visit("line", holder.line);
  visit("deep", holder.deep);
  visit("of_dataset", holder.of_dataset);
  visit("items", holder.items);
  visit("max_items", holder.max_items);
  visit("instances", holder.instances);
  visit("item_kind", holder.item_kind);
  visit("keeper", holder.keeper);
  visit("addition", holder.addition);
  visit("bytes", holder.bytes);
  visit("small_objects", holder.small_objects);
  visit("shared", holder.shared);
  visit("device", holder.device);
  visit("beyond_views", holder.beyond_views);
  visit("tensors", holder.tensors);
  visit("segments", holder.segments);
  visit("graphs", holder.graphs);
  visit("graph_steps", holder.graph_steps);
  visit("modules", holder.modules);
  visit("workers", holder.workers);
  visit("opaque", holder.opaque);
  visit("like_weights", holder.like_weights);
  visit("copies", holder.copies);
  visit("loaded", holder.loaded);
  visit("unused", holder.unused);
  visit("checkpoint", holder.checkpoint);
  visit("repeated", holder.repeated);
  visit("origin", holder.origin);
  visit("pinned", holder.pinned);
  visit("queue", holder.queue);
}

void fields(Is<StackFrame> auto& frame, auto visit) {
  visit("line", frame.line);
  visit("function", frame.function);
  visit("library", frame.library);
  visit("call", frame.call);
  visit("in_loop", frame.in_loop);
  visit("builds_model", frame.builds_model);
}

void fields(Is<Height> auto& height, auto visit) {
  visit("time", height.time);
  visit("pid", height.pid);
  visit("rank", height.rank);
  visit("place", height.place);
  visit("steps", height.steps);
  visit("level", height.level);
  visit("importing", height.importing);
  visit("stack", height.stack);
}

void fields(Is<Holdings> auto& holdings, auto visit) {
  visit("moment", holdings.moment);
  visit("steps", holdings.steps);
  visit("steps_heard", holdings.steps_traced);
  visit("makes_graphs", holdings.makes_graphs);
  visit("line", holdings.line);
  visit("stack", holdings.stack);
  visit("deep", holdings.deep);
  visit("cut_short", holdings.timed_out);
  visit("seconds", holdings.seconds);
  visit("cpu_seconds", holdings.cpu_seconds);
  visit("holders", holdings.holders);
  visit("garbage", holdings.garbage);
  visit("native", holdings.native);
  visit("fault", holdings.fault);
  visit("origin", holdings.origin);
}

void fields(Is<CensusRequest> auto& request, auto visit) {
  visit("seconds", request.seconds);
  visit("deep", request.deep);
  visit("room", request.room);
}

void fields(Is<Census> auto& census, auto visit) {
  visit("time", census.time);
  visit("pid", census.pid);
  visit("role", census.role);
  visit("rank", census.rank);
  visit("epoch", census.epoch);
  visit("phase", census.phase);
  visit("level", census.level);
  visit("rise", census.rise);
  fields(census.holdings, visit);
}

}  // namespace lowtide::schema
