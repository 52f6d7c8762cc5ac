#pragma once

#include "monitor/recording/records/clues.h"
#include "monitor/recording/schema/common.h"

/// The JSON names of the fields in records/clues.h. See schema.h.
namespace lowtide::schema {

void fields(Is<LargeInput> auto& input, auto visit) {
  visit("id", input.id);
  visit("step", input.step);
  visit("batch", input.batch);
  visit("name", input.name);
  visit("shape", input.shape);
  visit("usual_shape", input.usual_shape);
  visit("usual_elements", input.usual_elements);
  visit("began_ago", input.began_ago);
  visit("ended_ago", input.ended_ago);
  visit("line", input.line);
}

void fields(Is<QueueState> auto& queue, auto visit) {
  visit("kind", queue.kind);
  visit("waiting", queue.waiting);
  visit("capacity", queue.capacity);
  visit("line", queue.line);
  visit("is_throttled", queue.is_throttled);
}

void fields(Is<NativeUse> auto& use, auto visit) {
  visit("name", use.name);
  visit("line", use.line);
  visit("holder", use.holder);
}

void fields(Is<NativeState> auto& state, auto visit) {
  visit("open_files", state.open_files);
  visit("pinned", state.pinned);
  visit("input_shapes", state.input_shapes);
  visit("input_line", state.input_line);
  visit("profilers", state.profilers);
  visit("libraries", state.libraries);
}

}  // namespace lowtide::schema
