#include "monitor/policy/stop_policy.h"

#include <doctest/doctest.h>

namespace lowtide {

using Action = Guard::Action;

TEST_CASE("with no bounds, nothing is ever done") {
  Guard guard({});
  CHECK(guard.decide({.now = 1e9, .memory = max_bytes, .is_exhausted = true, .stopping = true}) ==
        Action::none);
  CHECK_FALSE(guard.outcome());
}

TEST_CASE("a job with steps is asked, then terminated, then killed") {
  Guard guard({.duration = 60});
  CHECK(guard.decide({.now = 59, .has_steps = true}) == Action::none);
  CHECK_FALSE(guard.asks_to_stop());
  CHECK(guard.decide({.now = 60, .has_steps = true}) == Action::none);
  CHECK(guard.asks_to_stop());
  CHECK_FALSE(guard.outcome());  // were it to end now, that would be its own doing
  CHECK(guard.decide({.now = 70, .has_steps = true}) == Action::terminate);
  CHECK(guard.decide({.now = 75}) == Action::none);
  CHECK(guard.decide({.now = 80}) == Action::kill);
  CHECK(guard.outcome() == Outcome::stopped);
}

TEST_CASE("no signal is sent during a save, however long, nor between two of its files") {
  Guard guard({.duration = 1});
  CHECK(guard.decide({.now = 1, .saving = true}) == Action::await_save);
  CHECK(guard.decide({.now = 9000, .saving = true}) == Action::await_save);
  CHECK(guard.decide({.now = 9000.5}) == Action::await_save);
  CHECK(guard.decide({.now = 9001}) == Action::terminate);
  CHECK(guard.decide({.now = 9100, .saving = true}) == Action::await_save);
  CHECK(guard.decide({.now = 9101}) == Action::kill);
}

TEST_CASE("a job that saves all the time is ended between two saves") {
  Guard guard({.duration = 1});
  for (int second = 1; second <= 11; ++second) {
    const auto now = static_cast<Seconds>(second);
    CHECK(guard.decide({.now = now, .saving = true}) == Action::await_save);
    CHECK(guard.decide({.now = now + 0.5}) ==
          (second < 11 ? Action::await_save : Action::terminate));
  }
}

TEST_CASE("a file that only looks like a checkpoint does not hold a run forever") {
  for (const auto& [writing, longest] :
       {std::pair(Writing::perhaps, 30.0), {Writing::fast, 600.0}}) {
    Guard guard({.duration = 1});
    CHECK(guard.decide({.now = 1, .writing = writing}) == Action::await_save);
    CHECK(guard.decide({.now = longest, .writing = writing}) == Action::await_save);
    CHECK(guard.decide({.now = longest + 1, .writing = writing}) == Action::terminate);
  }
  Guard guard({.memory = 1});
  CHECK(guard.decide({.now = 1, .memory = 2, .writing = Writing::perhaps}) == Action::await_save);
  CHECK(guard.decide({.now = 4, .memory = 2, .writing = Writing::perhaps}) == Action::terminate);
}

TEST_CASE("past the limit, a save is spared until the kernel's own limit is near") {
  Guard guard({.memory = GiB});
  CHECK(guard.decide({.now = 1, .memory = GiB}) == Action::none);
  CHECK(guard.decide({.now = 2, .memory = 2 * GiB, .saving = true}) == Action::await_save);
  CHECK(guard.decide({.now = 3, .memory = 3 * GiB, .is_exhausted = true, .saving = true}) ==
        Action::terminate);
  CHECK(guard.outcome() == Outcome::over_limit);
}

}  // namespace lowtide
