#pragma once

#include <map>
#include <optional>
#include <string>
#include <string_view>

#include "checkpoint/formats/archive.h"

/// A checkpoint of several ranks is a torch file, called the head, and a folder of parts beside it.
/// The head lists the parts.
namespace lowtide {

/// The name of the head's record that holds the list.
inline constexpr std::string_view part_list_record = "parts";

/// torch.distributed.checkpoint's pickle: the only part that is not a zip file.
inline constexpr std::string_view metadata_part = ".metadata";

/// A checksum that distinguishes a part from any other, even one of the same name and size.
Crc fingerprint_of(const fs::path& part);

struct PartList {
  std::string folder;
  std::map<std::string, Crc> fingerprints;

  /// Nothing if the archive is not a head. Throws CorruptError.
  static std::optional<PartList> of(const Archive& archive);

  [[nodiscard]] std::string text() const;

  /// These throw CorruptError if the part is missing, or not the one that was saved with `head`.
  [[nodiscard]] Archive open(const fs::path& head, const std::string& name, OpenFor purpose) const;
  void check_metadata(const fs::path& head) const;
};

}  // namespace lowtide
