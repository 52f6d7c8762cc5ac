#pragma once

#include <cstdint>
#include <string_view>

#include "checkpoint/io/ticker.h"
#include "platform/file.h"

namespace lowtide {

enum class Locking : std::uint8_t {
  held,
  busy,         // someone else has it, or the name leads to another file by now
  unsupported,  // as on Lustre without its `flock` option
};

/// Locks the open file that `path` should name. The kernel lets go when its holder dies.
Locking try_lock(const Fd& file, const fs::path& path);

/// Opens and locks the file, unless its writer lives or that cannot be told. `flags` are for open.
Fd lock_if_abandoned(const fs::path& path, int flags = 0);

inline constexpr std::string_view lock_name = ".lowtide.lock";

/// Makes lowtide's writers in one folder take turns. It is a file, since NFS cannot lock a folder.
class FolderLock {
 public:
  /// Waits for its turn.
  FolderLock(const fs::path& folder, Ticker& ticker);
  FolderLock(const FolderLock&) = delete;
  FolderLock& operator=(const FolderLock&) = delete;
  ~FolderLock();

  /// False where another writer may be at work: on a file system without locks, or in a signal
  /// handler that has interrupted this thread's own save.
  [[nodiscard]] bool is_held() const { return state_ == Locking::held; }

 private:
  fs::path path_;
  Fd file_;
  const FolderLock* outer_ = nullptr;  // what this thread held before
  Locking state_ = Locking::busy;
};

}  // namespace lowtide
