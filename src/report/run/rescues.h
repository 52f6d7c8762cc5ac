#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "monitor/summary/run_summary.h"
#include "report/document/document.h"

/// What --rescue did, or why it did nothing.
namespace lowtide {

Section rescue_section(const Attempt& attempt);

struct RescueReason {
  std::string_view id;
  std::string text;
};

/// Nothing if the job was saved, or did not run under --rescue.
std::optional<RescueReason> why_not_rescued(const Attempt& attempt);

std::string describe_omission(const Omission& omission);

/// The line of Python that loads a file.
std::string python_load_line(const RescuedFile& file, const std::string& folder);

}  // namespace lowtide
