#include <fmt/format.h>

#include "monitor/diagnose/endings/endings.h"
#include "monitor/diagnose/endings/phrases.h"

namespace lowtide::endings {

std::optional<Explanation> thrashing(const Scene& scene) {
  const auto seen = scene.clues.stalls.thrashing();
  if (!seen) return std::nullopt;
  Explanation found{
      .cause = "thrashing",
      .fatal = false,
      .summary =
          fmt::format("Memory was thrashing from {} to {}: tasks waited for it up to {:.0f}% "
                      "of the time, about {} in all.",
                      format_duration(seen->from), format_duration(seen->to), seen->peak,
                      format_duration(seen->stalled)),
      .evidence = {"That is the kernel's pressure figure for the job's cgroup or, if that has "
                   "none, for the machine."},
      .remedy =
          "What is in use does not fit, so pages are dropped and read back. Give the job more "
          "memory, or make it need less. `--rescue` saves it when stalls last."};
  if (const auto swap = seen->swap.value_or(0); swap >= MiB) {
    found.evidence.push_back(fmt::format("Up to {} of the job was in swap.", format_size(swap)));
  }
  if (scene.summary.last) found.evidence.push_back(last_reading(scene.summary));
  return found;
}

}  // namespace lowtide::endings
