#pragma once

#include <algorithm>
#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "checkpoint/formats/archive.h"

/// The container of torch.save: a zip file whose records are uncompressed, and all in one folder.
namespace lowtide {

/// `records` have a name and a size, and go into the folder `root`. Throws UnsupportedError.
std::unique_ptr<Framing> frame_zip(std::vector<Entry> records, std::string root);

/// The bytes before and after one tensor's data that make it a torch file of its own, which is how
/// torch.distributed.checkpoint reads each shard. The length of the first is a multiple of 64.
/// `pickle` refers to storage "0", of `size` bytes. That storage gets no checksum, so the outer
/// record, which holds the whole wrapped file, must have one.
std::pair<std::string, std::string> torch_file_wrapper(std::string_view pickle, Bytes size);

/// The folder of the first record, which can be read even if the file is cut short or damaged.
std::string first_zip_root(const Reader& file);

/// Fills in the root and the entries, whose names are relative to it.
void read_zip_directory(Archive& archive, OpenFor purpose);

/// Names and sizes are from PKWARE's APPNOTE.TXT, section 4.3.
namespace zip {

inline constexpr std::string_view pickle_record = "data.pkl";

inline constexpr std::string_view local_signature = "PK\3\4";
inline constexpr std::string_view descriptor_signature = "PK\7\10";
inline constexpr std::string_view central_signature = "PK\1\2";
inline constexpr std::string_view end64_signature = "PK\6\6";
inline constexpr std::string_view locator_signature = "PK\6\7";
inline constexpr std::string_view end_signature = "PK\5\6";

inline constexpr Bytes local_size = 30;
inline constexpr Bytes central_size = 46;
inline constexpr Bytes end64_size = 56;
inline constexpr Bytes locator_size = 20;
inline constexpr Bytes end_size = 22;

inline constexpr unsigned has_descriptor = 1U << 3U;
inline constexpr unsigned zip64_tag = 1;

/// In a 32-bit field this means "see the zip64 extra field".
inline constexpr Bytes zip64_marker = 0xffff'ffff;

/// torch starts each record's data at a multiple of this.
inline constexpr Bytes alignment = 64;

/// The length of the data descriptor that torch puts after a record.
constexpr Bytes descriptor_size(Bytes header_offset, Bytes size) {
  if (size == 0) return 0;
  return std::max(header_offset, size) >= zip64_marker ? 24 : 16;
}

}  // namespace zip
}  // namespace lowtide
