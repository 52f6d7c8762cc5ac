#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "monitor/trials/experiment.h"
#include "monitor/trials/run_metrics.h"
#include "monitor/trials/search.h"
#include "report/document/document.h"

/// The results of `isolate` and `compare`.
namespace lowtide {

struct FinishedExperiment {
  trials::Experiment experiment;  // without its secrets
  std::filesystem::path folder;
  trials::SearchResult result;
};

struct ComparedRun {
  std::filesystem::path recording;
  std::vector<std::string> command;
  trials::RunMetrics metrics;
};

Document experiment_document(const FinishedExperiment& finished);
Document comparison_document(const ComparedRun& before, const ComparedRun& after);

/// One sentence on which problems are gone, remain or are new, and how the peak changed.
std::string comparison_conclusion(const trials::RunMetrics& before,
                                  const trials::RunMetrics& after);

/// Nothing unless both sizes are known.
std::optional<Bytes> size_change(std::optional<Bytes> before, std::optional<Bytes> after);

}  // namespace lowtide
