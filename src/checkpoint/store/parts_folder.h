#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "checkpoint/store/part_list.h"
#include "checkpoint/store/save.h"

/// Folders of parts, from their making to their removal. Replacing the head is what commits one.
/// While its fate is open, a folder holds a marker. Only a marked folder is ever removed, and only
/// if its head does not list it, so a kill at any moment loses nothing and leaves nothing for good.
namespace lowtide {

/// Goes by the name. Nothing if it is not that of a folder of parts.
std::optional<fs::path> head_of_parts(const fs::path& folder);

/// The first rank's hold on a new folder. Letting go removes it, unless the head lists it by then.
class PartsFolder {
 public:
  PartsFolder(const fs::path& head, Ticker& ticker);
  PartsFolder(const PartsFolder&) = delete;
  PartsFolder& operator=(const PartsFolder&) = delete;
  ~PartsFolder();

  [[nodiscard]] const fs::path& path() const { return path_; }

  /// What the other ranks must find in the marker.
  [[nodiscard]] const std::string& token() const { return token_; }

  void write_metadata(std::string_view pickle) const;

  /// Makes the names durable, and returns the text of the head's list.
  [[nodiscard]] std::string seal(const std::vector<std::string>& names) const;

 private:
  Ticker& ticker_;
  std::string token_ = random_token();
  fs::path path_;
  Fd marker_;  // locked, to show that its writer lives
};

/// Whether this process sees the very folder that has this token.
bool is_shared(const fs::path& folder, const std::string& token);

/// Writes a part in place, since nothing reads it before the head is there.
class PartSave final : public InPlaceSave {
 public:
  PartSave(const fs::path& path, std::vector<Entry> records, Ticker& ticker);
};

/// Changes whenever a file in the folders that are named after this head does.
std::uint64_t stamp_of_parts(const fs::path& head);

/// Marks the parts of a checkpoint that is about to be replaced or removed, and returns them.
std::vector<fs::path> mark_parts_of(const fs::path& head);

/// Removes a marked folder, or only its marker if the head lists it.
void settle_parts(const fs::path& folder);

/// Settles what killed writers have left among these checkpoints.
void sweep_parts(const fs::path& checkpoints, Ticker& ticker);

}  // namespace lowtide
