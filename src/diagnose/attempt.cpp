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
          .actions = account.actions,
          .rescue_folder = account.header.folder.value_or("rescue")};
}

std::vector<Fix> fixes_in(const Account& account) {
  std::vector<Fix> sums;
  for (const Attempt& attempt : account.earlier) add_fixes(sums, attempt.actions.fixes());
  add_fixes(sums, account.actions.fixes());
  return sums;
}

}  // namespace lowtide
