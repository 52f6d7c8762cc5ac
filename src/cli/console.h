#pragma once

#include <string>

#include "diagnose/account.h"

/// lowtide's own words go to stderr: stdout belongs to the job, or to the report.
namespace lowtide::cli {

/// One line, whatever the text holds.
void say(const std::string& text);

void print_closing_report(const Account& account);

/// If one of stdin, stdout and stderr is closed, a file that we open must not take its place.
void reserve_standard_descriptors();

}  // namespace lowtide::cli
