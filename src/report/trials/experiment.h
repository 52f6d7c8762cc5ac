#pragma once

#include <filesystem>

#include "monitor/trials/experiment.h"
#include "monitor/trials/search.h"
#include "report/document/document.h"

namespace lowtide {

struct FinishedExperiment {
  trials::Experiment experiment;  // without its secrets
  std::filesystem::path folder;
  trials::SearchResult result;
};

Document experiment_document(const FinishedExperiment& finished);

}  // namespace lowtide
