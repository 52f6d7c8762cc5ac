#include <fmt/format.h>

#include <algorithm>
#include <csignal>

#include "monitor/diagnose/endings/endings.h"
#include "monitor/summary/outcome.h"

namespace lowtide::endings {
namespace {

bool is_near_its_limit(const std::optional<DescriptorUse>& use) {
  return use && use->open >= use->limit - (use->limit / 10);
}

std::optional<Explanation> want_of_descriptors(const Scene& scene) {
  const auto fullest = scene.clues.inquest ? scene.clues.inquest->descriptors : std::nullopt;
  for (const ProbeMessage* message : scene.failures) {
    // A descriptor that is sent to a process with no room for it is silently dropped.
    if (!mentions(*message, {"too many open files", "items of ancdata"})) continue;
    Explanation found = of_failure(scene, *message);
    if (message->failure) found.descriptors = message->failure->descriptors;
    if (!is_near_its_limit(found.descriptors) && is_near_its_limit(fullest)) {
      found.descriptors = fullest;  // a worker ran out, and its trainer raised
    }
    return found;
  }
  const auto follows = [](const ProbeMessage* message) { return follows_from_another(*message); };
  const bool just_failed = scene.ending.outcome == Outcome::exited && has_failed(scene.ending) &&
                           std::ranges::all_of(scene.failures, follows) &&
                           !points_to(scene.ending, SIGKILL);
  if (!just_failed || !is_near_its_limit(fullest)) return std::nullopt;
  return Explanation{
      .confidence = Confidence::likely, .summary = "It failed just then.", .descriptors = fullest};
}

}  // namespace

std::optional<Explanation> descriptors(const Scene& scene) {
  auto found = want_of_descriptors(scene);
  if (!found) return found;
  found->cause = "descriptors";
  found->summary =
      fmt::format("The job {} out of file descriptors. {}",
                  found->confidence == Confidence::likely ? "probably ran" : "ran", found->summary);
  if (const auto& use = found->descriptors) {
    found->evidence.push_back(fmt::format(
        "Process {} may have {} open (RLIMIT_NOFILE), and had {}{}.", use->pid, use->limit,
        use->open, is_near_its_limit(use) ? "" : " left once the exception had unwound"));
  }
  found->remedy =
      "Close what is opened, and `clone()` the tensors that are kept from a loader's batches: each "
      "holds a descriptor. `ulimit -n` raises the limit.";
  return found;
}

}  // namespace lowtide::endings
