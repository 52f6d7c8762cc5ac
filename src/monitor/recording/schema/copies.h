#pragma once

#include "monitor/recording/records/copies.h"
#include "monitor/recording/schema/common.h"

/// The JSON names of the fields in records/copies.h. See schema.h.
namespace lowtide::schema {

void fields(Is<CopyOrigin> auto& origin, auto visit) {
  visit("line", origin.line);
  visit("call", origin.call);
  visit("variable", origin.variable);
  visit("library", origin.library);
  visit("source", origin.source);
  visit("dtype", origin.dtype);
  visit("file", origin.file);
  visit("bytes", origin.bytes);
  visit("for_save", origin.for_save);
  visit("is_only_saved", origin.is_only_saved);
  visit("is_nested", origin.is_nested);
  visit("writer", origin.writer);
  visit("restored_at", origin.restored_at);
  visit("is_swapped_out", origin.is_swapped_out);
  visit("is_best", origin.is_best);
  visit("builds_model", origin.builds_model);
  visit("twin", origin.twin);
  visit("has_same_values", origin.has_same_values);
  visit("is_of_frozen", origin.is_of_frozen);
  visit("pipeline", origin.pipeline);
  visit("components", origin.components);
  visit("into", origin.into);
  visit("can_map", origin.can_map);
  visit("references", origin.references);
  visit("read_at", origin.read_at);
  visit("needed_at", origin.needed_at);
}

}  // namespace lowtide::schema
