#pragma once

#include "monitor/recording/records/inputs.h"
#include "monitor/recording/schema/common.h"

/// The JSON names of the fields in records/inputs.h. See schema.h.
namespace lowtide::schema {

void fields(Is<ModuleCall> auto& call, auto visit) {
  visit("module", call.module);
  visit("line", call.line);
  visit("caller", call.caller);
  visit("in_validation", call.in_validation);
}

void fields(Is<InputRange> auto& range, auto visit) {
  visit("id", range.id);
  visit("call", range.call);
  visit("argument", range.argument);
  visit("kind", range.kind);
  visit("instance", range.instance);
  visit("depth", range.depth);
  visit("calls", range.calls);
  visit("values", range.values);
  visit("low", range.low);
  visit("high", range.high);
  visit("mean", range.mean);
}

void fields(Is<NanCall> auto& nan, auto visit) {
  visit("call", nan.call);
  visit("argument", nan.argument);
  visit("in_weights", nan.in_weights);
  visit("steps", nan.steps);
  visit("finite", nan.finite);
}

}  // namespace lowtide::schema
