#pragma once

#include <string>

#include "monitor/trials/experiment.h"
#include "monitor/trials/investigation.h"
#include "report/sheet.h"

namespace lowtide::cli {

/// A finished experiment.
struct Isolation {
  isolate::Experiment experiment;  // without its secrets
  fs::path folder;
  isolate::Result result;
};

Sheet sheet_of(const Isolation& isolation);

/// The format is described in docs/isolate.md.
std::string json_of(const Isolation& isolation);

}  // namespace lowtide::cli
