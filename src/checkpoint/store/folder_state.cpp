#include "checkpoint/store/folder_state.h"

#include <fmt/format.h>

#include <algorithm>
#include <tuple>
#include <utility>

#include "checkpoint/store/parts.h"
#include "platform/folder.h"
#include "platform/fork.h"

namespace lowtide {
namespace {

/// Pruning verifies this many of the newest checkpoints. With a larger `keep`, older ones count as
/// good unless they are known not to be.
constexpr std::size_t max_verified = 16;

/// Pruning cannot go on until this checkpoint has been read.
struct Unverified : std::exception {
  explicit Unverified(Step unknown) : step(unknown) {}
  Step step;
};

}  // namespace

FolderState& FolderState::of(const fs::path& folder) {
  const fs::path path = real_path(folder / ".");
  auto fresh = std::make_unique<FolderState>(path);
  const std::scoped_lock lock(fork_mutex());
  static auto& all = *new std::map<fs::path, FolderState*>;
  FolderState*& state = all[path];
  if (state != nullptr && state->pid_ == fresh->pid_) return *state;
  if (state != nullptr) {
    // A forked child goes on with a copy: another thread may have held the mutex at the fork.
    fresh->job = state->job;
    if (const std::unique_lock idle(state->mutex, std::try_to_lock); idle) {
      fresh->index = std::move(state->index);
      fresh->index.distrust();
    }
  }
  state = fresh.release();
  return *state;
}

void FolderState::recognise_job() {
  FolderJob::Steps steps;
  for (const auto& [step, facts] : index.steps()) steps[step];
  for (auto step = index.newest(); step; step = index.below(*step)) {
    const auto facts = index.examine(*step);
    if (!facts || !facts->origin || facts->is_link) continue;
    job.recognise(*facts->origin, std::move(steps));
    return;
  }
}

void FolderState::check_no_rival(ProgressMeter& progress) {
  for (auto step = index.newest(); step; step = index.below(*step)) {
    const auto facts = index.examine(*step);
    if (!facts || !facts->origin || facts->is_link) continue;
    const Owner owner = job.owner_of(*step, facts->origin);
    if (owner == Owner::this_job) return;
    if (owner == Owner::rival && index.is_good(*step, progress)) throw_not_ours(*step);
  }
}

void FolderState::check_may_save(Step step, ProgressMeter& progress) {
  for (auto other = index.newest(); other && *other > step; other = index.below(*other)) {
    if (owner_of(*other) == Owner::abandoned || !index.is_good(*other, progress)) continue;
    throw Error(fmt::format(
        "cannot save step {} below step {} in {}, which the next resume would take instead; "
        "resume from the earlier step first, or use another folder",
        step, *other, index.folder().string()));
  }
  const auto old = index.examine(step);
  if (!old) return;
  if (old->is_removable) {
    if (!is_this_jobs(step, *old) && index.is_good(step, progress)) throw_not_ours(step);
    return;
  }
  try {
    std::ignore = open_checkpoint(path_of(step));
  } catch (const SystemError& error) {
    if (!is_missing(error.code())) throw;  // missing if another writer has just pruned it
  } catch (const CorruptError&) {          // NOLINT(bugprone-empty-catch): damaged, so replaceable
  } catch (const FormatError& error) {
    throw Error(error.what() + std::string("; move it away, or it would be overwritten"));
  }
}

std::optional<Step> FolderState::try_to_prune(std::optional<std::size_t> keep,
                                              const Verdicts& verdicts, Warnings& warnings) {
  const std::optional<Step> newest = std::exchange(unpruned, std::nullopt);
  if (!newest) return std::nullopt;
  try {
    if (keep) prune(*newest, *keep, verdicts);
    warn_of_abandoned(*newest, verdicts, warnings);
  } catch (const Unverified& unverified) {
    unpruned = newest;
    return unverified.step;
  } catch (const Error& error) {
    warnings.push_back(pruning_failure(*newest, error));
  }
  return std::nullopt;
}

bool FolderState::is_known_good(Step step, const Verdicts& verdicts) {
  if (const auto known = index.known_goodness(step)) return *known;
  if (!verdicts.contains(step)) throw Unverified(step);
  return verdicts.at(step);
}

void FolderState::prune(Step newest, std::size_t keep, const Verdicts& verdicts) {
  if (index.steps().size() <= keep) return;  // nothing to prune, so nothing to verify
  std::size_t kept = 1;
  Step last = newest;
  for (auto step = index.below(last); step && kept < std::min(keep, max_verified);
       step = index.below(last)) {
    last = *step;
    if (owner_of(last) == Owner::this_job && is_known_good(last, verdicts)) ++kept;
  }
  if (!path_exists(path_of(newest))) return;  // removed while the others were being verified
  for (const Step step : steps_after_counting(last, keep - kept)) {
    const auto facts = index.examine(step);
    if (!facts || !facts->is_removable || !is_this_jobs(step, *facts)) continue;
    const auto parts = mark_parts_of(path_of(step));
    remove_file(path_of(step));
    std::ranges::for_each(parts, remove_or_unmark_parts);
    index.note_removed(step);
  }
}

void FolderState::warn_of_abandoned(Step newest, const Verdicts& verdicts, Warnings& warnings) {
  for (auto step = index.newest(); step && *step > newest && !has_warned_of_abandoned;
       step = index.below(*step)) {
    if (!is_known_good(*step, verdicts)) continue;
    has_warned_of_abandoned = true;
    warnings.push_back(fmt::format(
        "{} is from before this run went back, and resume() takes it until this run passes it; "
        "remove it if it is not wanted",
        path_of(*step).string()));
  }
}

std::optional<Owner> FolderState::owner_of(Step step) {
  const auto facts = index.examine(step);
  return facts ? std::optional(job.owner_of(step, facts->origin)) : std::nullopt;
}

bool FolderState::is_this_jobs(Step step, const StepFacts& facts) const {
  const Owner owner = job.owner_of(step, facts.origin);
  return owner == Owner::this_job || owner == Owner::abandoned;
}

std::vector<Step> FolderState::steps_after_counting(Step start, std::size_t count) {
  std::vector<Step> rest;
  for (auto next = index.steps().upper_bound(start); next != index.steps().end();) {
    const auto& [step, known] = *next++;  // examining may remove this entry
    if (count == 0) {
      rest.push_back(step);
    } else if ((known || index.examine(step)) && known && known->origin &&
               known->is_good != false && job.owner_of(step, known->origin) == Owner::this_job) {
      --count;
    }
  }
  return rest;
}

void FolderState::throw_not_ours(Step step) const {
  throw Error(fmt::format(
      "{} is another job's checkpoint; give each job its own folder, call resume() to continue "
      "that job, or remove its checkpoints",
      path_of(step).string()));
}

std::string pruning_failure(Step step, const Error& error) {
  return fmt::format("step {} is saved, but older ones stay: {}", step, error.what());
}

}  // namespace lowtide
