#pragma once

#include <optional>
#include <vector>

#include "monitor/diagnose/explanation.h"

/// One function for each kind of ending. It gives nothing if the evidence is not there.
namespace lowtide::endings {

struct Scene {
  const RunSummary& summary;
  const Clues& clues;
  Ending ending;  // with the time at which the job ended
  std::vector<const ProbeMessage*> failures;
};

std::optional<Explanation> fatal_kill(const Scene& scene);
std::optional<Explanation> survived_kill(const Scene& scene);
std::optional<Explanation> sigkill(const Scene& scene);
std::optional<Explanation> lost(const Scene& scene);
std::optional<Explanation> gpu_oom(const Scene& scene);
std::optional<Explanation> full_shm(const Scene& scene);
std::optional<Explanation> bus_error(const Scene& scene);
std::optional<Explanation> descriptors(const Scene& scene);
std::optional<Explanation> exception(const Scene& scene);
std::optional<Explanation> thrashing(const Scene& scene);

/// What those build on.
Explanation of_kill(const OomKill& kill);
Explanation of_failure(const Scene& scene, const ProbeMessage& message);

}  // namespace lowtide::endings
