#pragma once

#include <memory>
#include <stdexcept>

#include "store/save.h"

namespace lowtide::bindings {

/// A save, which Python closes when it is done, since a traceback could keep the files and locks
/// for good.
struct Draft {
  explicit Draft(std::unique_ptr<Save> begun) : save(std::move(begun)) {}

  [[nodiscard]] Save& open() const {
    if (!save) throw std::logic_error("the save is closed");
    return *save;
  }

  std::unique_ptr<Save> save;
};

}  // namespace lowtide::bindings
