#include "monitor/diagnose/explanation.h"

#include <array>

#include "monitor/diagnose/endings/endings.h"
#include "monitor/summary/outcome.h"

namespace lowtide {
namespace {

// The first that applies is the cause, so the strongest evidence comes first.
constexpr std::array explainers{
    endings::fatal_kill,    endings::lost,      endings::gpu_oom,   endings::full_shm,
    endings::descriptors,   endings::sigkill,   endings::exception, endings::bus_error,
    endings::survived_kill, endings::thrashing,
};

}  // namespace

std::optional<Explanation> explain_ending(const RunSummary& summary) {
  Ending ending = summary.ending;
  ending.time = summary.clues.inquest ? summary.clues.inquest->time : summary.duration();
  endings::Scene scene{summary, summary.clues, ending};
  if (!was_ended_by_lowtide(ending)) scene.failures = last_failures(summary, ending);

  std::optional<Explanation> found;
  for (const auto explain : explainers) {
    if (!found) found = explain(scene);
  }
  if (!found) return found;
  if (const auto aside = endings::survived_kill(scene); aside && !found->kill) {
    found->evidence.push_back(aside->summary);
    found->quotes.insert(found->quotes.end(), aside->quotes.begin(), aside->quotes.end());
  }
  if (const auto aside = endings::thrashing(scene); aside && found->cause != aside->cause) {
    found->evidence.push_back(aside->summary);
  }
  return found;
}

}  // namespace lowtide
