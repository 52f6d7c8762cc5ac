#pragma once

#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "platform/file.h"

namespace lowtide {

inline constexpr const char* default_parent = "lowtide-runs";
inline constexpr const char* page_file_name = "report.html";

/// Offers lowtide-runs/<date>-<time><suffix>, and then the same with a number, until one is taken.
void claim_dated_folder(std::string_view suffix, const std::function<bool(const fs::path&)>& takes);

/// A folder with a new, empty recording in it.
class RunFolder {
 public:
  /// With no `wanted` path it is lowtide-runs/<date>-<time>. Throws Error rather than overwrite,
  /// but joins a run that is under way as another of its nodes.
  /// A full disk is no reason to hold up the job: then there is no file, and `announcement` says
  /// so.
  explicit RunFolder(const std::optional<fs::path>& wanted);

  /// Where the run is recorded, or why it is not.
  [[nodiscard]] std::string announcement() const;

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

}  // namespace lowtide
