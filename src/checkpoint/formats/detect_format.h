#pragma once

#include <memory>

#include "checkpoint/formats/archive.h"

namespace lowtide {

/// Detects the file's format from its first bytes, and reads its header. Throws any kind of Error.
Archive read_archive(std::unique_ptr<const Reader> file, OpenFor purpose);

}  // namespace lowtide
