#include "monitor/runs/replay.h"

#include <fmt/format.h>

#include "monitor/recording/reader.h"
#include "monitor/runs/post_mortem.h"

namespace lowtide {

RunSummary replay(const fs::path& recording, const Journal::Say& say) {
  constexpr std::size_t most_epochs = 200'000;
  RunSummary summary(most_epochs);
  const auto state = read_recording(recording, [&](const Record& record) { summary.add(record); });
  if (state.live && summary.ending.outcome == Outcome::lost)
    summary.ending.outcome = Outcome::running;
  if (summary.ending.outcome == Outcome::lost) summary.clues.aftermath = post_mortem("/", summary);
  if (state.damaged_lines > 0) {
    say(fmt::format("{} is damaged ({}); the report leaves out {} line{}", recording.string(),
                    state.first_damage, state.damaged_lines, state.damaged_lines == 1 ? "" : "s"));
  }
  if (state.is_cut && !state.live) {
    say(recording.string() +
        " is cut off in the middle of a line, by a crash or an incomplete copy; the report covers "
        "what is there");
  }
  return summary;
}

}  // namespace lowtide
