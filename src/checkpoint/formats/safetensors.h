#pragma once

#include <map>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "checkpoint/formats/archive.h"

namespace lowtide {

using Metadata = std::map<std::string, std::string>;

/// `tensors` have a name, dtype, shape and size, and may be reordered. Throws UnsupportedError.
std::unique_ptr<Framing> frame_safetensors(std::vector<Entry> tensors, Metadata metadata);

bool looks_like_safetensors(std::string_view first_bytes);

/// Fills in the entries, in the header's order, with their checksums if lowtide wrote this header.
void read_safetensors_header(Archive& archive);

}  // namespace lowtide
