#pragma once

#include <map>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "checkpoint/formats/framing.h"

namespace lowtide {

using Metadata = std::map<std::string, std::string>;

/// Reorders `tensors` as a file needs them: with no gaps allowed, only widest first aligns them
/// all.
void sort_for_safetensors(std::span<Entry> tensors);

/// `tensors` have a name, dtype, shape and size. Throws UnsupportedError.
std::unique_ptr<Framing> frame_safetensors(std::vector<Entry> tensors, Metadata metadata);

bool looks_like_safetensors(std::string_view head);

/// Fills in the entries, in the header's order, with their checksums if lowtide wrote this header.
void read_safetensors_header(Archive& archive);

/// What reading and writing share.
namespace safetensors {

inline constexpr Bytes length_field_size = 8;
inline constexpr std::string_view metadata_key = "__metadata__";

/// Our headers open with this, a version, a colon, and then in hexadecimal the checksum of the rest
/// of the header and that of each tensor.
inline constexpr std::string_view opening = R"({"__metadata__":{"lowtide.crc32":")";
inline constexpr std::string_view checksum_key = "lowtide.crc32";
inline constexpr int checksum_version = 1;
inline constexpr std::size_t crc_digits = 8;
inline constexpr std::size_t header_crc_at = opening.size() + 2;
inline constexpr std::size_t tensor_crcs_at = header_crc_at + crc_digits;

/// Blank space that no JSON writer emits. A tool that saves the file again may carry our metadata
/// along, but not this. It is there twice, so that one damaged byte cannot switch the checks off.
inline constexpr std::string_view seal = "\t\r\t\r";

/// 0 for a dtype that the format does not have.
int bits_of(std::string_view dtype);

/// Whether its dtype and shape give its size, with no stride that overflows.
bool shape_fits(const Entry& tensor);

}  // namespace safetensors
}  // namespace lowtide
