#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "base/pid.h"
#include "monitor/fit/simulator.h"
#include "monitor/supervise/run.h"
#include "monitor/trials/experiment.h"
#include "report/report.h"

namespace lowtide::cli {

namespace exit_code {
inline constexpr int problem_found = 1;
inline constexpr int bad_input = 2;
inline constexpr int cannot_tell = 2;
inline constexpr int rescued = 75;
inline constexpr int over_limit = 124;
inline constexpr int own_failure = 125;  // of `run`, whose lower codes are the job's
inline constexpr int not_runnable = 126;
inline constexpr int not_found = 127;
inline constexpr int signal_base = 128;
}  // namespace exit_code

struct RunCommand {
  RunPlan plan;
  std::optional<std::filesystem::path> output;
};

struct AttachCommand {
  Pid pid = 0;
  std::string caller;  // "script" or "notebook", if the job has called `lowtide.watch()`
  std::optional<std::filesystem::path> output;
};

struct ReportCommand {
  std::optional<std::filesystem::path> folder;
  Format format = Format::text;
  bool check = false;
};

struct LiveCommand {
  std::optional<std::filesystem::path> folder;
};

struct CompareCommand {
  std::filesystem::path before;
  std::filesystem::path after;
  Format format = Format::text;
};

struct IsolateCommand {
  trials::Experiment experiment;
  std::optional<std::filesystem::path> output;
  Format format = Format::text;
};

struct FitCommand {
  fit::Question question;
  std::optional<std::filesystem::path> output;
  Format format = Format::text;
};

struct VerifyCommand {
  std::vector<std::string> paths;
};

/// Each returns the exit code, or throws Error.
int execute(const RunCommand& command);
int execute(const AttachCommand& command);
int execute(const ReportCommand& command);
int execute(const LiveCommand& command);
int execute(const CompareCommand& command);
int execute(const IsolateCommand& command);
int execute(const FitCommand& command);
int execute(const VerifyCommand& command);

}  // namespace lowtide::cli
