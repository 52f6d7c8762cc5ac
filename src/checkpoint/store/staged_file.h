#pragma once

#include <string>

#include "platform/file.h"

namespace lowtide {

/// Eight hexadecimal digits that no other writer picks. They owe nothing to the job's seeds.
std::string random_token();

/// A hidden file that takes the place of `path` in one step, or is removed. Throws SystemError.
class StagedFile {
 public:
  /// Follows links, and keeps the permissions of the file that it will replace. First it removes
  /// what killed writers have left in the folder, since it may need the room.
  explicit StagedFile(const fs::path& path);
  StagedFile(const StagedFile&) = delete;
  StagedFile& operator=(const StagedFile&) = delete;
  ~StagedFile();

  [[nodiscard]] int fd() const { return file_.get(); }
  [[nodiscard]] const fs::path& target() const { return target_; }

  /// The contents must be durable already. When this returns, so is the name.
  void commit();

 private:
  fs::path target_;
  fs::path staged_;  // empty once there is nothing to remove
  Fd file_;          // locked, to show that its writer lives
};

}  // namespace lowtide
