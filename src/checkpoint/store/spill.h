#pragma once

#include "checkpoint/store/save.h"

namespace lowtide {

/// Whether files in `folder` would be kept in memory. Throws SystemError.
bool is_in_memory(const fs::path& folder);

/// Tensors that wait on disk for a while. The file has no name, so a kill leaves nothing behind.
class Spill final : public InPlaceSave {
 public:
  Spill(const fs::path& folder, std::vector<Entry> entries, Ticker& ticker);

  /// After `commit`. The file lasts as long as what this returns.
  Archive reopen() &&;

 private:
  fs::path name_;  // for messages
};

}  // namespace lowtide
