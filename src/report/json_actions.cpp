#include "report/json_actions.h"

#include "recording/codec.h"

namespace lowtide::json {

Json describe_attempt(const Attempt& attempt) {
  return {{"outcome", name_of(attempt.ending.outcome)},
          {"exit_code", or_null(attempt.ending.exit_code)},
          {"signal", or_null(attempt.ending.signal)},
          {"started", attempt.started},
          {"seconds", seconds(attempt.duration)},
          {"peak_bytes", or_null(attempt.peak)},
          {"phase_counts", or_null(attempt.counts)},
          {"steps", or_null(attempt.steps)}};
}

Json describe_actions(const Account& account) {
  Json fields{{"attempts", Json::array()}, {"fixes", Json::array()}};
  std::vector<Fix> fixes;
  for (const Attempt& attempt : attempts_of(account)) {
    fields["attempts"].push_back(describe_attempt(attempt));
    add_fixes(fixes, attempt.actions.fixes());
  }
  for (const Fix& fix : fixes) {
    fields["fixes"].push_back({{"action", fix.action},
                               {"count", fix.count},
                               {"bytes", or_null(fix.bytes)},
                               {"seconds", seconds(fix.seconds)},
                               {"detail", or_null(fix.detail)}});
  }
  return fields;
}

}  // namespace lowtide::json
