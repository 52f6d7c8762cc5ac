#include "diagnose/attempt.h"

#include "diagnose/account.h"

namespace lowtide {

Attempt Attempt::of(const Account& account) {
  return {.started = account.header.started,
          .ending = account.ending,
          .duration = account.duration(),
          .peak = account.peak ? std::optional(account.peak->bytes) : std::nullopt,
          .steps = account.steps,
          .counts = account.counts,
          .actions = account.actions};
}

std::vector<Attempt> attempts_of(const Account& account) {
  auto attempts = account.earlier;
  attempts.push_back(Attempt::of(account));
  return attempts;
}

}  // namespace lowtide
