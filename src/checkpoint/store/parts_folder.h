#pragma once

#include <string>
#include <vector>

#include "checkpoint/store/part_list.h"
#include "checkpoint/store/save.h"

/// The life cycle of a parts folder. Replacing the head commits the folder. While it is undecided
/// whether a folder stays, the folder holds a marker file. Only a marked folder is ever removed,
/// and only if its head does not list it, so a kill at any moment loses nothing and leaks nothing.
namespace lowtide {

/// A new folder, owned by the first rank. The destructor removes it unless the head lists it.
class PartsFolder {
 public:
  PartsFolder(const fs::path& head, ProgressMeter& progress);
  PartsFolder(const PartsFolder&) = delete;
  PartsFolder& operator=(const PartsFolder&) = delete;
  ~PartsFolder();

  [[nodiscard]] const fs::path& path() const { return path_; }

  /// The marker's contents, by which the other ranks check that they see the same folder.
  [[nodiscard]] const std::string& token() const { return token_; }

  void write_metadata(std::string_view pickle) const;

  /// Makes the parts' names durable, and returns the text of the PartList for the head.
  [[nodiscard]] std::string seal(const std::vector<std::string>& names) const;

 private:
  ProgressMeter& progress_;
  std::string token_ = random_token();
  fs::path path_;
  File marker_;  // locked, to show that its writer is alive
};

/// Whether `folder`, as this process sees it, is the PartsFolder that has this token.
bool is_same_folder(const fs::path& folder, const std::string& token);

/// Writes a part in place, since nothing reads it before the head is there.
class PartSave final : public InPlaceSave {
 public:
  PartSave(const fs::path& path, std::vector<Entry> records, ProgressMeter& progress);
};

/// A number that changes whenever a file changes in the folders named after this head.
std::uint64_t stamp_of_parts(const fs::path& head);

/// Marks the parts folders of a head that is about to be replaced or removed, and returns them.
std::vector<fs::path> mark_parts_of(const fs::path& head);

/// Removes a marked folder, or only its marker if the head lists it.
void remove_or_unmark_parts(const fs::path& folder);

/// Calls `remove_or_unmark_parts` on the folders that killed writers have left.
void clean_up_abandoned_parts(const fs::path& checkpoints, ProgressMeter& progress);

}  // namespace lowtide
