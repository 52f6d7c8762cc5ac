#include "base/text.h"
#include "diagnose/account.h"
#include "recording/codec.h"
#include "recording/secrets.h"
#include "target.h"
#include "watch/masking.h"
#include "watch/progress.h"

void lowtide::fuzzing::take(std::string_view input) {
  Progress progress;
  Account account(64);
  for (const auto line : split(input, "\n")) {
    mask_secrets(line);
    auto record = decode(line);
    auto* message = record ? std::get_if<ProbeMessage>(&*record) : nullptr;
    if (message == nullptr) continue;
    mask_secrets_in(*message);
    progress.update(*message);
    account.add(*message);
    account.add(Sample{.place = progress.place(),
                       .steps = progress.steps(),
                       .counts = progress.counts(),
                       .heap_used = progress.sum(&ProbeMessage::heap_used)});
    require(decode(encode(*message)).has_value());
  }
}
