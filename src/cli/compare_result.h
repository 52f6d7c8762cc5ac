#pragma once

#include <string>
#include <vector>

#include "base/file.h"
#include "isolate/vitals.h"
#include "report/sheet.h"

namespace lowtide::cli {

/// One of two runs that are compared.
struct Side {
  fs::path recording;
  std::vector<std::string> command;
  isolate::Vitals vitals;
};

Sheet sheet_of(const Side& before, const Side& after);

/// The format is described in docs/isolate.md.
std::string json_of(const Side& before, const Side& after);

}  // namespace lowtide::cli
