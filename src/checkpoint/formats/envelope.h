#pragma once

#include <string>
#include <string_view>

#include "base/units.h"

namespace lowtide {

/// What goes before and after one tensor's bytes to make them a torch file of their own, which is
/// how torch.distributed.checkpoint reads each shard.
struct Envelope {
  std::string head;  // a multiple of 64 bytes
  std::string tail;
};

/// `pickle` refers to storage "0", of `size` bytes. That record gets no checksum, so the record
/// that holds the whole envelope must have one.
Envelope envelope_for(std::string_view pickle, Bytes size);

}  // namespace lowtide
