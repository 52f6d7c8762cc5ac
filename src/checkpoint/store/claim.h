#pragma once

#include <cstdint>
#include <memory>

#include "platform/folder_flags.h"

namespace lowtide {

/// Names one attempt of a job in one folder. Its threads and forked savers share the number.
using WriterId = std::uint32_t;

/// Shows other processes that a live job saves in a folder. The claim is a pair of flags on the
/// folder itself, which leave no file and end with the process.
///
/// One flag lasts as long as this object. The other stays until the process ends, since a job may
/// make a new object for each save. That second flag does not keep out the process's own children:
/// a launcher may write a first checkpoint and then start the trainer.
class FolderClaim {
 public:
  FolderClaim() = default;
  FolderClaim(const FolderClaim&) = delete;
  FolderClaim& operator=(const FolderClaim&) = delete;
  ~FolderClaim();

  /// Throws Error if another writer has claimed the folder.
  static void check(const fs::path& folder, WriterId writer);

  /// Throws as `check` does. The caller holds the FolderLock, so of two jobs exactly one wins.
  void take(const fs::path& folder, WriterId writer);

 private:
  fs::path folder_;
  WriterId writer_ = 0;
  std::unique_ptr<FolderFlags> handle_;
};

}  // namespace lowtide
