#pragma once

#include "monitor/recording/records/simulation.h"
#include "monitor/recording/schema/common.h"

/// The JSON names of the fields in records/simulation.h. See schema.h.
namespace lowtide::schema {

void fields(Is<Doubt> auto& doubt, auto visit) {
  visit("operation", doubt.operation);
  visit("bounded", doubt.bounded);
  visit("line", doubt.line);
  visit("within", doubt.within);
}

void fields(Is<Simulation> auto& simulation, auto visit) {
  visit("unusable_torch", simulation.unusable_torch);
  visit("updates", simulation.updates);
  visit("idle_optimizer", simulation.idle_optimizer);
  visit("irregular", simulation.irregular);
  visit("growth", simulation.growth);
  visit("communicators", simulation.communicators);
  visit("doubts", simulation.doubts);
}

}  // namespace lowtide::schema
