#include "report/run/rescues.h"

#include <doctest/doctest.h>

#include "platform/signals.h"

namespace lowtide {
namespace {

/// An attempt under --rescue that took steps, and saved nothing.
Attempt unsaved(Outcome outcome, std::optional<std::int64_t> exit_code,
                std::optional<std::int64_t> signal = {}) {
  return {.ending = {100, outcome, exit_code, signal}, .steps = 10, .may_rescue = true};
}

std::string reason_for(const Attempt& attempt) {
  return std::string(why_not_rescued(attempt).value_or(RescueReason{.id = "none"}).id);
}

TEST_CASE("a job that ran out of RAM was either never asked to save, or did not answer") {
  for (const Outcome outcome : {Outcome::oom_killed, Outcome::over_limit}) {
    auto attempt = unsaved(outcome, {}, sigkill);
    CHECK(reason_for(attempt) == "too-sudden");
    attempt.actions.alarm = Alarm{};
    CHECK(reason_for(attempt) == "no-answer");
  }
}

TEST_CASE("each other ending has its reason for saving nothing") {
  CHECK(reason_for(unsaved(Outcome::exited, 0)) == "not-needed");
  CHECK(reason_for(unsaved(Outcome::exited, 1)) == "other-ending");
  CHECK(reason_for(unsaved(Outcome::exited, 128 + sigterm)) == "no-answer");
  CHECK(reason_for(unsaved(Outcome::killed, {}, sigterm)) == "no-answer");
  CHECK(reason_for(unsaved(Outcome::killed, {}, sigkill)) == "killed");
  CHECK(reason_for(unsaved(Outcome::gpu_oom, 1)) == "caught");
}

TEST_CASE("a job that took no step had nothing to save") {
  auto attempt = unsaved(Outcome::oom_killed, {}, sigkill);
  attempt.steps = 0;
  CHECK(reason_for(attempt) == "no-step");
}

TEST_CASE("no reason is given without --rescue, or before the ending is known") {
  auto attempt = unsaved(Outcome::oom_killed, {}, sigkill);
  attempt.may_rescue = false;
  CHECK(reason_for(attempt) == "none");
  CHECK(reason_for(unsaved(Outcome::running, {})) == "none");
  CHECK(reason_for(unsaved(Outcome::lost, {})) == "none");
}

}  // namespace
}  // namespace lowtide
