#pragma once

#include <memory>
#include <stdexcept>

#include "checkpoint/store/save.h"

namespace lowtide::bindings {

/// A save or a part of one, which Python closes when it is done, since a traceback could keep the
/// files and locks for good.
template <typename Work>
class Closable {
 public:
  explicit Closable(std::unique_ptr<Work> begun) : work_(std::move(begun)) {}

  [[nodiscard]] Work& open() const {
    if (!work_) throw std::logic_error("the save is closed");
    return *work_;
  }

  void close() { work_.reset(); }

 private:
  std::unique_ptr<Work> work_;
};

using Draft = Closable<Save>;

}  // namespace lowtide::bindings
