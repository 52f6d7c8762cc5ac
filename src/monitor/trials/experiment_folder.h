#pragma once

#include <optional>
#include <vector>

#include "monitor/trials/experiment.h"
#include "monitor/trials/search.h"
#include "platform/file.h"

namespace lowtide::trials {

inline constexpr const char* log_file_name = "output.log";

/// Holds one experiment: what was asked, and a folder for each run. It is locked while this lives.
class ExperimentFolder {
 public:
  /// With no `wanted` path it is a new one in lowtide-runs. Throws Error if it holds anything but
  /// this experiment, or is in use.
  ExperimentFolder(const std::optional<fs::path>& wanted, const Experiment& experiment);

  [[nodiscard]] const fs::path& path() const { return path_; }
  [[nodiscard]] bool has_finished_runs() const { return !finished_.empty(); }

  /// A run that was finished before an interruption; each is given once. It has no metrics yet.
  std::optional<Trial> take_finished(Variant variant);

  /// With a new, empty folder.
  Trial begin(Variant variant);

  static void finish(const Trial& trial);

  /// For a command that cannot start, so that the folder can be used once that is mended.
  void discard(const Trial& only_run) const;

 private:
  void make_default();
  void lock();
  void claim(const Experiment& experiment);
  void list_runs();

  fs::path path_;
  bool is_new_ = false;
  Fd manifest_;
  int last_number_ = 0;
  std::vector<Trial> finished_;
};

}  // namespace lowtide::trials
