#pragma once

#include "monitor/recording/records/notebooks.h"
#include "monitor/recording/schema/common.h"

/// The JSON names of the fields in records/notebooks.h. See schema.h.
namespace lowtide::schema {

void fields(Is<Cell> auto& cell, auto visit) {
  visit("name", cell.name);
  visit("source", cell.source);
}

void fields(Is<InventoryItem> auto& item, auto visit) {
  visit("holder", item.holder);
  visit("keeper", item.keeper);
  visit("line", item.line);
  visit("device", item.device);
  visit("bytes", item.bytes);
}

void fields(Is<Inventory> auto& inventory, auto visit) {
  visit("time", inventory.time);
  visit("items", inventory.items);
}

}  // namespace lowtide::schema
