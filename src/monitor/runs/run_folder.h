#pragma once

#include <functional>
#include <initializer_list>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "monitor/policy/restarts.h"
#include "monitor/recording/records.h"
#include "platform/file.h"

/// The watchers of several nodes can share a run's folder. The first records into the folder
/// itself, and each of the others into `node-<host>` within it.
namespace lowtide {

inline constexpr const char* default_runs_folder = "lowtide-runs";
inline constexpr const char* page_file_name = "report.html";

/// The first node's recording, then the others' by name. Empty unless the first is there.
std::vector<fs::path> recordings_in(const fs::path& folder);

/// Whether another machine may still be writing a recording that has no ending. The lock does not
/// tell, since on some shared file systems each machine sees only its own locks.
bool may_be_written_elsewhere(const Header& header, const fs::path& recording);

/// Calls `try_claim` with lowtide-runs/<date>-<time><suffix>, and then with a number added, until
/// it returns true.
void claim_dated_folder(std::string_view suffix,
                        const std::function<bool(const fs::path&)>& try_claim);

/// Writes a .gitignore that hides itself and these names in `folder`, so that a job which checks
/// its git tree finds it clean. A name that exists already is the user's, and is left out; "*"
/// suits a folder that only lowtide writes to. Returns the file, unless there was one or writing
/// failed.
std::optional<fs::path> hide_from_git(const fs::path& folder,
                                      std::initializer_list<std::string_view> names);

/// This node's folder, with a new, empty recording in it.
class RunFolder {
 public:
  /// The default is lowtide-runs/<date>-<time>. If a run is in progress in `wanted`, joins it as
  /// another node. Throws Error rather than overwrite a finished run.
  explicit RunFolder(const std::optional<fs::path>& wanted);

  /// A full disk does not hold up the job. There is then no path and no file, and this says why.
  [[nodiscard]] const std::optional<std::string>& failure() const { return failure_; }

  [[nodiscard]] std::optional<fs::path> path() const {
    return failure_ ? std::nullopt : std::optional(path_);
  }

  [[nodiscard]] bool has_joined() const { return joined_run_.has_value(); }

  /// The folder that all nodes share, if there are several by now.
  [[nodiscard]] std::optional<fs::path> shared_with_others() const;

  /// Tells the other nodes that this one has ended so many attempts, and sees whether they have.
  [[nodiscard]] OtherNodes rendezvous(int attempts) const;

  /// Tells the other nodes that this one will start no more attempts.
  void leave() const;

  File take_file() { return std::move(file_); }

  /// Removes what was created, for a job that never started.
  void discard() const;

 private:
  /// False if the folder holds a recording already.
  bool try_claim(const fs::path& folder);
  void create(const fs::path& folder);

  fs::path path_;
  std::optional<fs::path> joined_run_;
  std::vector<fs::path> created_;  // the deepest last
  File file_;
  std::optional<std::string> failure_;
};

}  // namespace lowtide
