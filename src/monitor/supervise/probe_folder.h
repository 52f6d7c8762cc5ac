#pragma once

#include <span>
#include <string_view>

#include "platform/file.h"

namespace lowtide {

/// A temporary folder with the probe's files. They are built into this program, so the job needs
/// nothing installed. Only this user can write there, since the job runs the code in it.
class ProbeFolder {
 public:
  /// Also removes the folders that killed watchers have left beside it. Throws Error.
  ProbeFolder();
  ProbeFolder(const ProbeFolder&) = delete;
  ProbeFolder& operator=(const ProbeFolder&) = delete;
  ~ProbeFolder() { remove(); }

  [[nodiscard]] const fs::path& path() const { return path_; }

 private:
  void remove();

  fs::path path_;
  File claim_;
};

struct ProbeFile {
  std::string_view path;
  std::string_view text;
};

/// Generated from python/lowtide/probe by cmake/embed_probe.cmake.
std::span<const ProbeFile> probe_files();

}  // namespace lowtide
