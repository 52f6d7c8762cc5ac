#include "base/text.h"
#include "monitor/recording/codec.h"
#include "monitor/recording/secrets.h"
#include "monitor/sampling/progress.h"
#include "monitor/summary/run_summary.h"
#include "target.h"

void lowtide::fuzzing::test_input(std::string_view input) {
  JobProgress progress;
  RunSummary summary(64);
  for (const auto line : split(input, "\n")) {
    mask_secrets(line);
    auto record = decode(line);
    auto* message = record ? std::get_if<ProbeMessage>(&*record) : nullptr;
    if (message == nullptr) continue;
    mask_secrets_in(*message);
    progress.update(*message);
    summary.add(*message);
    summary.add(Sample{.place = progress.place(),
                       .steps = progress.steps(),
                       .counts = progress.counts(),
                       .heap_used = progress.sum(&ProbeMessage::heap_used)});
    require(decode(encode(*message)).has_value());
  }
}
