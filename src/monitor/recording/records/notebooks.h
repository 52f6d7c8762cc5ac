#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/units.h"

/// What the probe reports from a notebook.
namespace lowtide {

inline constexpr std::string_view cell_prefix = "Cell In[";  // as in the location "Cell In[3]:12"

/// The code of a notebook's cell, which is in no file. It is not recorded.
struct Cell {
  std::string name;  // "Cell In[3]"
  std::string source;
};

/// What one holder has on one device when `lowtide.report()` is called.
struct InventoryItem {
  std::string holder;
  std::optional<std::string> keeper;  // as in Holder
  std::optional<std::string> line;
  std::string device = "cpu";
  Bytes bytes = 0;
};

struct Inventory {
  Seconds time = 0;                  // the watcher fills it in
  std::vector<InventoryItem> items;  // the largest first
};

}  // namespace lowtide
