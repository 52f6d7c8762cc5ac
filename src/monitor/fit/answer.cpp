#include "monitor/fit/answer.h"

#include <algorithm>
#include <map>
#include <utility>

namespace lowtide::fit {
namespace {

struct Judged {
  SimulatedRun run;
  Verdict verdict;
};

/// Runs the job, judges the run, and lists it in `tried`.
struct Trials {
  Judged operator()(RunRequest request) {
    SimulatedRun run = simulator.run(request);
    const Verdict verdict = judge(run.history.summary);
    tried.push_back({request, run.folder, verdict});
    return {std::move(run), verdict};
  }

  Simulator& simulator;
  std::vector<Answer::Tried> tried;
};

bool has_run_out(Verdict verdict) {
  return verdict == Verdict::too_large || verdict == Verdict::too_large_at_worst;
}

/// The highest of one figure over all devices, plus NCCL's buffers, which must fit on the card too.
Bytes highest(const RunSummary& summary, Bytes GpuPeak::* figure) {
  Bytes most = 0;
  for (const GpuPeak& peak : summary.gpu.phase_peaks()) most = std::max(most, peak.*figure);
  return most + summary.simulation.communicators;
}

/// Follows up on an OOM: is it certain, and how much does the job need?
Answer conclude(Judged judged, Trials& run, bool wants_whole) {
  Answer answer{run.simulator.question(), judged.verdict, std::move(judged.run)};
  const auto value = answer.run.request.value;
  if (answer.verdict == Verdict::too_large_at_worst &&
      has_run_out(run({Mode::least, value}).verdict)) {
    answer.verdict = Verdict::too_large;
  }
  if (wants_whole && has_run_out(answer.verdict)) {
    Judged whole = run({Mode::spare, value});
    RunSummary& summary = whole.run.history.summary;
    // A job that sizes itself by the free memory may take less this time.
    const bool is_same_job = highest(summary, &GpuPeak::reserved) > answer.question.card.room();
    if (whole.verdict == Verdict::fits && is_same_job) {
      summary.gpu.set_context(answer.question.card.context + summary.simulation.communicators);
      if (summary.simulation.doubts.empty()) {
        answer.run.history.summary.gpu.set_whole_work(summary.gpu.peak_accounts());
      }
      answer.whole = std::move(whole.run);
    }
  }
  answer.tried = run.tried;
  return answer;
}

Observation::Result result_of(const Judged& judged, Bytes room) {
  using enum Observation::Result;
  // A job that survives by skipping or shrinking its batches has not trained with this value.
  if (has_run_out(judged.verdict) || judged.verdict == Verdict::fits_after_ooms) return too_large;
  if (judged.verdict != Verdict::fits) return failed;
  return highest(judged.run.history.summary, &GpuPeak::reserved) > room ? untested : fits;
}

Answer search(Range range, Trials& run) {
  const Bytes room = run.simulator.question().card.room();
  std::map<std::int64_t, Judged> decisive;  // by value
  bool has_trained = false;
  Largest largest = find_largest(range, room, [&](std::int64_t value, bool spare) {
    Judged judged = run({spare ? Mode::spare : Mode::plain, value});
    Observation seen{result_of(judged, room),
                     highest(judged.run.history.summary, &GpuPeak::allocated), judged.run.folder,
                     judged.run.history.summary.simulation.communicators};
    // A loader that drops its last batch yields nothing once the batch exceeds the data set.
    const bool trains = judged.run.history.summary.steps.value_or(0) > 0;
    if (has_trained && !trains && seen.result == Observation::Result::fits) {
      seen.result = Observation::Result::failed;
    }
    has_trained |= trains;
    if (seen.result != Observation::Result::untested) {
      decisive.insert_or_assign(value, std::move(judged));
    }
    return seen;
  });
  // With no value that fits, the lowest that was tried says why.
  if (decisive.empty()) decisive.emplace(range.low, run({Mode::plain, range.low}));
  if (const auto next = largest.value ? decisive.find(*largest.value + 1) : decisive.end();
      next != decisive.end() && next->second.verdict == Verdict::too_large_at_worst) {
    largest.is_confirmed = false;
  }
  Judged& shown = largest.value ? decisive.at(*largest.value) : decisive.begin()->second;
  Answer answer =
      conclude(std::move(shown), run, /*wants_whole=*/std::ssize(run.tried) < promised_runs);
  if (answer.verdict == Verdict::fits_after_ooms) answer.verdict = Verdict::too_large;
  answer.largest = largest;
  return answer;
}

}  // namespace

Answer Answer::find(Simulator& simulator) {
  Trials run{simulator};
  if (const auto& largest = simulator.question().largest) return search(largest->range, run);
  return conclude(run({}), run, /*wants_whole=*/true);
}

std::shared_ptr<const GpuMemory> Answer::peak() const {
  const RunSummary& summary = furthest();
  const GpuAccount* fullest = summary.gpu.fullest();
  const bool has_gone_on = verdict == Verdict::fits_after_ooms && fullest != nullptr;
  return has_gone_on ? GpuMemory::of(*fullest, summary) : GpuMemory::of(summary);
}

}  // namespace lowtide::fit
