#include "watch/replay.h"

#include <fmt/format.h>

#include "recording/reader.h"
#include "watch/post_mortem.h"

namespace lowtide {

Account replay(const fs::path& recording, const Journal::Say& say) {
  constexpr std::size_t most_epochs = 200'000;
  Account account(most_epochs);
  const auto state = read_recording(recording, [&](const Record& record) { account.add(record); });
  if (state.live && account.ending.outcome == Outcome::lost)
    account.ending.outcome = Outcome::running;
  if (account.ending.outcome == Outcome::lost) account.clues.aftermath = post_mortem("/", account);
  if (state.damaged_lines > 0) {
    say(fmt::format("{} is damaged ({}); the report leaves out {} line{}", recording.string(),
                    state.first_damage, state.damaged_lines, state.damaged_lines == 1 ? "" : "s"));
  }
  if (state.is_cut && !state.live) {
    say(recording.string() +
        " is cut off in the middle of a line, by a crash or an incomplete copy; the report covers "
        "what is there");
  }
  return account;
}

}  // namespace lowtide
