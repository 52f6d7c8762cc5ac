#pragma once

#include <optional>
#include <string>

#include "base/file.h"

namespace lowtide::cli {

inline constexpr const char* default_parent = "lowtide-runs";

/// A folder with a new, empty recording in it.
class RunFolder {
 public:
  /// With no `wanted` path it is lowtide-runs/<date>-<time>. Throws Error rather than overwrite,
  /// but joins a run that is under way as another of its nodes.
  /// A full disk is no reason to hold up the job: then there is no file, and `announce` says so.
  explicit RunFolder(const std::optional<fs::path>& wanted);

  void announce() const;

  /// Nothing if the disk was too full to record.
  [[nodiscard]] std::optional<fs::path> path() const {
    return failure_ ? std::nullopt : std::optional(path_);
  }

  /// The folder that all nodes share, if there are several by now.
  [[nodiscard]] std::optional<fs::path> shared_with_others() const;

  Fd take_file() { return std::move(file_); }

  /// For a job that never started.
  void discard() const;

 private:
  /// False if it holds a recording already.
  bool claim(const fs::path& folder);
  void create(const fs::path& folder);

  fs::path path_;
  std::optional<fs::path> joined_;
  std::vector<fs::path> made_;  // by us, the deepest last
  Fd file_;
  std::optional<std::string> failure_;
};

/// A run's folder, or that of the latest run under a folder of runs; by default, under
/// lowtide-runs. The path of a recording is taken as it is. Throws Error.
fs::path find_run(const std::optional<fs::path>& given);

}  // namespace lowtide::cli
