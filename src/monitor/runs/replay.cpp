#include "monitor/runs/replay.h"

#include "monitor/recording/reader.h"
#include "monitor/runs/post_mortem.h"

namespace lowtide {

RunHistory replay(const fs::path& recording, const OnReadProblem& on_problem) {
  constexpr std::size_t max_epochs = 200'000;
  RunHistory history(max_epochs);
  const auto state = read_recording(recording, [&](const Record& record) { history.add(record); });
  RunSummary& summary = history.summary;
  if (summary.ending.outcome == Outcome::lost && state.live) {
    summary.ending.outcome = Outcome::running;
  } else if (summary.ending.outcome == Outcome::lost) {
    summary.ending_records.post_mortem = read_post_mortem(summary);
  }
  if (state.damaged_lines > 0) {
    on_problem(
        {ReadProblem::Kind::damaged_lines, recording, state.first_damage, state.damaged_lines});
  }
  if (state.is_truncated && !state.live) on_problem({ReadProblem::Kind::cut_off, recording});
  return history;
}

}  // namespace lowtide
