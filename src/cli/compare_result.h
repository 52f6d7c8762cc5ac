#pragma once

#include <string>
#include <vector>

#include "monitor/trials/vitals.h"
#include "platform/file.h"
#include "report/sheet.h"

namespace lowtide::cli {

/// One of two runs that are compared.
struct Side {
  fs::path recording;
  std::vector<std::string> command;
  isolate::Vitals vitals;
};

struct Sides {
  Side before;
  Side after;
};

Sheet sheet_of(const Sides& sides);

/// The format is described in docs/isolate.md.
std::string json_of(const Sides& sides);

}  // namespace lowtide::cli
