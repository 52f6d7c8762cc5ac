#pragma once

#include <map>
#include <optional>
#include <string>
#include <string_view>

#include "checkpoint/formats/archive.h"
#include "checkpoint/store/checkpoint_mark.h"

/// A checkpoint of several ranks is a head, which is a torch file, and a folder of parts beside it.
namespace lowtide {

/// The record of a head that holds its list.
inline constexpr std::string_view part_list_record = "parts";

/// torch.distributed.checkpoint's pickle: the one part that is no zip file.
inline constexpr std::string_view metadata_part = ".metadata";

/// Tells a part from any other, even one of the same name and size.
Crc fingerprint_of(const fs::path& part);

struct PartList {
  std::string folder;
  std::map<std::string, Crc> fingerprints;

  /// Nothing if it is no head. Throws CorruptError.
  static std::optional<PartList> of(const Archive& archive);

  [[nodiscard]] std::string text() const;

  /// These throw CorruptError if the part is missing, or not the one that was saved with `head`.
  [[nodiscard]] Archive open(const fs::path& head, const std::string& name,
                             Scrutiny scrutiny) const;
  void check_metadata(const fs::path& head) const;
};

}  // namespace lowtide
