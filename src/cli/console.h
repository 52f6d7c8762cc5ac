#pragma once

#include <string>
#include <string_view>

#include "base/units.h"

/// lowtide's own words go to stderr: stdout belongs to the job, or to the report.
namespace lowtide::cli {

/// One line, whatever the text holds.
void say(const std::string& text);

/// As it is, so the job's text must have been made printable.
void print(std::string_view text);

/// The one thing that goes to stdout. Throws SystemError.
void give_result(std::string_view text);

/// Rewrites the last line, if stderr is a terminal. An empty text clears it.
void show_status(std::string_view text);

/// Shows how far long work is, if stderr is a terminal.
class ProgressBar {
 public:
  void show(Bytes done, Bytes total);
  void clear();

 private:
  bool is_shown_ = false;
};

/// A shell abandons its loop or script only if Ctrl-C killed its child, so under one this does not
/// return. The shell then shows 130 itself.
void pass_on_ctrl_c();

/// If one of stdin, stdout and stderr is closed, a file that we open must not take its place.
void reserve_standard_descriptors();

}  // namespace lowtide::cli
