#include <fmt/format.h>

#include <csignal>

#include "monitor/diagnose/endings/endings.h"
#include "monitor/diagnose/endings/phrases.h"
#include "monitor/summary/outcome.h"

namespace lowtide::endings {
namespace {

constexpr Seconds moment_of_death = 2;
constexpr Bytes filled_between_readings = GiB;

class ShmReading {
 public:
  explicit ShmReading(const Clues& clues) : inquest_(clues.inquest.value_or(Inquest{})) {}

  [[nodiscard]] bool is_known() const { return size() > 0 && inquest_.dev_shm_last; }
  [[nodiscard]] Bytes room() const { return size() - inquest_.dev_shm_last.value_or(0); }
  [[nodiscard]] bool is_full() const { return is_known() && room() <= size() / 100; }
  [[nodiscard]] bool is_nearly_full() const { return is_known() && room() <= size() / 4; }

  [[nodiscard]] bool has_just_filled() const {
    return is_full() && inquest_.dev_shm_last > inquest_.dev_shm_first &&
           inquest_.dev_shm_time > inquest_.time - moment_of_death;
  }

  [[nodiscard]] std::string describe() const {
    return fmt::format("`/dev/shm` has {}, and up to {} of it was seen in use at the end.",
                       format_size(size()), format_size(size() - room()));
  }

 private:
  [[nodiscard]] Bytes size() const { return inquest_.dev_shm_size.value_or(0); }

  Inquest inquest_;
};

std::optional<Confidence> blame_on_shm(const ProbeMessage& message, const ShmReading& shm) {
  if (mentions(message, {"no space left on device"})) {
    if (mentions(message, {"/dev/shm", "</torch_", "shared memory"})) return Confidence::confirmed;
    if (shm.has_just_filled()) return Confidence::likely;
  }
  // torch blames shared memory for any SIGBUS, though a mapped file that shrinks gives one too.
  if (mentions(message, {"bus error", "sigbus"})) {
    if (shm.is_full()) return Confidence::confirmed;
    if (shm.is_nearly_full()) return Confidence::likely;
    const bool is_small = shm.is_known() && shm.room() <= filled_between_readings;
    if (is_small && mentions(message, {"dataloader"})) return Confidence::likely;
  }
  return std::nullopt;
}

std::optional<Explanation> symptom_of(const Scene& scene, const ShmReading& shm) {
  for (const ProbeMessage* message : scene.failures) {
    if (const auto confidence = blame_on_shm(*message, shm)) {
      Explanation found = of_failure(scene, *message);
      found.confidence = *confidence;
      return found;
    }
  }
  auto found = bus_error(scene);
  if (found && shm.is_nearly_full()) {
    found->confidence = shm.is_full() ? Confidence::confirmed : Confidence::likely;
    found->evidence.clear();
    return found;
  }
  const bool just_failed = scene.ending.outcome == Outcome::exited && has_failed(scene.ending) &&
                           scene.failures.empty() && !points_to(scene.ending, SIGKILL);
  if (!just_failed || !shm.has_just_filled()) return std::nullopt;
  return Explanation{.confidence = Confidence::likely, .summary = "The job failed just then."};
}

}  // namespace

std::optional<Explanation> full_shm(const Scene& scene) {
  const ShmReading shm(scene.clues);
  auto found = symptom_of(scene, shm);
  if (!found) return found;
  found->cause = "shm-full";
  found->summary =
      fmt::format("`/dev/shm` {} out of space. {}",
                  found->confidence == Confidence::likely ? "probably ran" : "ran", found->summary);
  if (shm.is_known()) found->evidence.push_back(shm.describe());
  found->remedy =
      "Enlarge it (Docker's `--shm-size`, or a memory `emptyDir` on Kubernetes), or use fewer "
      "workers, less prefetching or smaller batches.";
  return found;
}

std::optional<Explanation> bus_error(const Scene& scene) {
  const auto victim = scene.clues.inquest ? scene.clues.inquest->bus_error : std::nullopt;
  if (!has_failed(scene.ending) || was_ended_by_lowtide(scene.ending)) return std::nullopt;
  if (!victim && !points_to(scene.ending, SIGBUS)) return std::nullopt;
  Explanation found{
      .cause = "sigbus",
      .summary = fmt::format("SIGBUS ended {}.", named(victim.value_or(Victim{}))),
      .remedy = "Look for a mapped file that was cut short, or whose file system is full.",
      .victim = victim};
  if (const auto& last = scene.summary.last) found.place = last->place;
  if (const ShmReading shm(scene.clues); shm.is_known()) found.evidence.push_back(shm.describe());
  return found;
}

}  // namespace lowtide::endings
