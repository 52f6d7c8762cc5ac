#include "monitor/fit/verdict.h"

#include <algorithm>

#include "monitor/diagnose/gpu/memory.h"
#include "monitor/summary/outcome.h"

namespace lowtide::fit {
namespace {

Verdict judge_failure(const RunSummary& summary) {
  if (summary.ran_out_of_ram()) return Verdict::out_of_ram;
  const ExceptionInfo* error = failure_of(summary);
  if (error == nullptr) return Verdict::job_failed;
  if (mentions(*error, {"cannot allocate memory", "can't allocate memory", "memoryerror: unable"}))
    return Verdict::out_of_ram;
  if (mentions(*error, {"localentrynotfound", "offlinemode", "offline mode", "connectionerror",
                        "connecterror", "urlerror", "gaierror", "network is unreachable",
                        "couldn't connect"})) {
    return Verdict::needs_network;
  }
  if (mentions(*error,
               {"cuda error", "cuda driver", "cudaerror", "cudaruntimeerror", "cublas",
                "cudnn_status", "cufft", "cusolver", "cusparse", "nccl", "simulated gpu"})) {
    return Verdict::not_simulated;
  }
  return Verdict::job_failed;
}

bool has_guess(const Simulation& simulation) {
  return !std::ranges::all_of(simulation.doubts, &Doubt::bounded);
}

/// Whether the weights, gradients and optimizer state alone are too large. No guessed size affects
/// those.
bool state_is_too_large(const RunSummary& summary) {
  const auto memory = GpuMemory::of(summary);
  if (!memory) return false;
  const GpuNeeds& needs = memory->needs;
  return needs.weights + needs.gradients + needs.optimizer > memory->room().value_or(max_bytes);
}

bool has_trained_on(const GpuFailure& oom) {
  // The first step needs less, since the optimizer has no state yet.
  const bool has_always_failed =
      oom.is_step_counted() && oom.count + 1 >= oom.account.steps + oom.steps_after;
  return oom.steps_after > 0 && !has_always_failed;
}

Verdict judge_oom(const RunSummary& summary) {
  const Simulation& simulation = summary.simulation;
  if (simulation.doubts.empty() || state_is_too_large(summary)) return Verdict::too_large;
  return has_guess(simulation) ? Verdict::guessed_size : Verdict::too_large_at_worst;
}

}  // namespace

Verdict judge(const RunSummary& summary) {
  const Simulation& simulation = summary.simulation;
  if (simulation.unusable_torch) return Verdict::unusable_torch;
  const GpuFailure* oom = summary.gpu.failure();
  if (summary.gpu_oom || (oom != nullptr && !has_trained_on(*oom))) return judge_oom(summary);

  if (has_no_room_for_nccl(summary)) return judge_oom(summary);

  const Ending& ending = summary.ending;
  const bool has_finished = ending.outcome == Outcome::exited && ending.exit_code == 0;
  if (!has_finished && ending.outcome != Outcome::stopped) return judge_failure(summary);
  if (summary.gpu.phase_peaks().empty()) return Verdict::gpu_unused;
  if (has_guess(simulation)) return Verdict::guessed_size;
  if (!has_finished && simulation.idle_optimizer) return Verdict::optimizer_unseen;
  if (!has_finished && simulation.growth) return Verdict::keeps_growing;
  return oom != nullptr ? Verdict::fits_after_ooms : Verdict::fits;
}

std::optional<bool> fits(Verdict verdict) {
  if (verdict == Verdict::fits || verdict == Verdict::fits_after_ooms) return true;
  return verdict == Verdict::too_large ? std::optional(false) : std::nullopt;
}

bool has_failed(Verdict verdict) {
  return verdict >= Verdict::unusable_torch;
}

bool has_no_room_for_nccl(const RunSummary& summary) {
  const ExceptionInfo* error = failure_of(summary);
  return error != nullptr && mentions(*error, {"cuda failure 2 'out of memory'"});
}

const ExceptionInfo* failure_of(const RunSummary& summary) {
  for (const ProbeMessage& message : summary.ending_records.failures) {
    if (message.failure) return &*message.failure;
  }
  return nullptr;
}

}  // namespace lowtide::fit
