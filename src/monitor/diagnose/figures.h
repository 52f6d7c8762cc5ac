#pragma once

#include <cstdint>

#include "monitor/recording/records.h"

/// What can be read off a holder, and compared from one census to the next.
namespace lowtide {

using Figure = std::int64_t (*)(const Holder&);

namespace figures {
std::int64_t bytes(const Holder& holder);
std::int64_t anywhere(const Holder& holder);  // shared memory and devices too
std::int64_t graphs(const Holder& holder);    // and the steps that they reach across
std::int64_t like_weights(const Holder& holder);
}  // namespace figures

/// One figure of the same holder in another census, which may be null. Holders with no name are
/// added up by kind.
std::int64_t figure_in(const Census* census, const Holder& holder, Figure figure);

bool is_mostly_on_gpu(const Holder& holder);

}  // namespace lowtide
