#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "base/pid.h"
#include "cli/format.h"
#include "monitor/supervise/run.h"
#include "monitor/trials/experiment.h"
#include "platform/file.h"

/// Each command returns its exit code, or throws Error.
namespace lowtide::cli {

namespace exit_code {
inline constexpr int problem_found = 1;
inline constexpr int bad_input = 2;
inline constexpr int rescued = 75;
inline constexpr int over_limit = 124;
inline constexpr int own_failure = 125;  // of `run`, whose lower codes are the job's
inline constexpr int not_runnable = 126;
inline constexpr int not_found = 127;
inline constexpr int signal_base = 128;
}  // namespace exit_code

struct ReportOptions {
  std::optional<fs::path> folder;
  Format format = Format::text;
  bool check = false;
};

struct CompareOptions {
  fs::path before;
  fs::path after;
  Format format = Format::text;
};

inline constexpr std::int64_t default_epochs = 10;  // of each run of `isolate`

struct IsolateOptions {
  isolate::Experiment experiment;
  Format format = Format::text;
};

int run(const RunPlan& plan, const std::optional<fs::path>& output);
int attach(Pid pid, const std::optional<fs::path>& output);
int report(const ReportOptions& options);
int compare(const CompareOptions& options);
int isolate_inputs(IsolateOptions options, const std::optional<fs::path>& output);
int verify(const std::vector<std::string>& paths);

}  // namespace lowtide::cli
