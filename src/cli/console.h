#pragma once

#include <string>
#include <string_view>

#include "cli/report_page.h"
#include "monitor/diagnose/diagnosis.h"
#include "monitor/policy/stop_policy.h"
#include "monitor/runs/recorded_run.h"
#include "monitor/runs/run_folder.h"
#include "monitor/trials/launcher.h"

/// lowtide's own messages go to stderr: stdout belongs to the job, or to a command's result.
namespace lowtide::cli {

/// Prints "lowtide: " and the text, with control characters escaped so that it stays one line.
void print_message(const std::string& text);

void print_read_problem(const ReadProblem& problem);

/// Writes to stdout. Throws SystemError, with `failure` as the start of its message.
void print_result(std::string_view text, const char* failure = "cannot write the result");

/// Replaces the last line, if stderr is a terminal. An empty text clears the line.
void show_status(std::string_view text);

/// Shows there how far a trial has come.
trials::StatusListener status_line(const StopConditions& conditions);

/// Ends `run` and `attach`: saves the HTML page in the run's folder, and prints the text report. A
/// page that cannot be saved costs only a message.
void print_closing_report(const RunHistory& history, const RunFolder& folder, ReportPage& page);

}  // namespace lowtide::cli
