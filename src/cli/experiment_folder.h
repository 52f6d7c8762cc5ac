#pragma once

#include <optional>
#include <vector>

#include "base/file.h"
#include "isolate/experiment.h"
#include "isolate/investigation.h"

namespace lowtide::cli {

inline constexpr const char* log_file_name = "output.log";

/// Holds one experiment: what was asked, and a folder for each run. It is locked while this lives.
class ExperimentFolder {
 public:
  /// With no `wanted` path it is a new one in lowtide-runs. Throws Error if it holds anything but
  /// this experiment, or is in use.
  ExperimentFolder(const std::optional<fs::path>& wanted, const isolate::Experiment& experiment);

  [[nodiscard]] const fs::path& path() const { return path_; }
  [[nodiscard]] bool has_finished_runs() const { return !finished_.empty(); }

  /// A run that was finished before an interruption; each is given once. It has no vitals yet.
  std::optional<isolate::Trial> take_finished(isolate::Variant variant);

  /// With a new, empty folder.
  isolate::Trial begin(isolate::Variant variant);

  static void finish(const isolate::Trial& trial);

  /// For a command that cannot start, so that the folder can be used once that is mended.
  void discard(const isolate::Trial& only_run) const;

 private:
  void make_default();
  void lock();
  void claim(const isolate::Experiment& experiment);
  void list_runs();

  fs::path path_;
  bool is_new_ = false;
  Fd manifest_;
  int last_number_ = 0;
  std::vector<isolate::Trial> finished_;
};

}  // namespace lowtide::cli
