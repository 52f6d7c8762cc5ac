#include "monitor/policy/stop_policy.h"

#include <doctest/doctest.h>

namespace lowtide {

using Action = StopPolicy::Action;

TEST_CASE("with no stop conditions, nothing is ever done") {
  StopPolicy policy({});
  CHECK(policy.decide({.now = 1e9, .memory = max_bytes, .is_critical = true, .stopping = true}) ==
        Action::none);
  CHECK_FALSE(policy.outcome());
}

TEST_CASE("a job with steps is asked, then terminated, then killed") {
  StopPolicy policy({.duration = 60});
  CHECK(policy.decide({.now = 59, .has_steps = true}) == Action::none);
  CHECK_FALSE(policy.is_stop_due());
  CHECK(policy.decide({.now = 60, .has_steps = true}) == Action::none);
  CHECK(policy.is_stop_due());
  CHECK_FALSE(policy.outcome());  // if the job ended now, it would have ended by itself
  CHECK(policy.decide({.now = 70, .has_steps = true}) == Action::terminate);
  CHECK(policy.decide({.now = 75}) == Action::none);
  CHECK(policy.decide({.now = 80}) == Action::kill);
  CHECK(policy.outcome() == Outcome::stopped);
}

TEST_CASE("no signal is sent during a save, however long, nor between two of its files") {
  StopPolicy policy({.duration = 1});
  CHECK(policy.decide({.now = 1, .saving = true}) == Action::await_save);
  CHECK(policy.decide({.now = 9000, .saving = true}) == Action::await_save);
  CHECK(policy.decide({.now = 9000.5}) == Action::await_save);
  CHECK(policy.decide({.now = 9001}) == Action::terminate);
  CHECK(policy.decide({.now = 9100, .saving = true}) == Action::await_save);
  CHECK(policy.decide({.now = 9101}) == Action::kill);
}

TEST_CASE("a job that saves all the time is ended between two saves") {
  StopPolicy policy({.duration = 1});
  for (int second = 1; second <= 11; ++second) {
    const auto now = static_cast<Seconds>(second);
    CHECK(policy.decide({.now = now, .saving = true}) == Action::await_save);
    CHECK(policy.decide({.now = now + 0.5}) ==
          (second < 11 ? Action::await_save : Action::terminate));
  }
}

TEST_CASE("a file that only looks like a checkpoint does not hold a run forever") {
  for (const auto& [writing, max_wait] :
       {std::pair(Writing::checkpoint_open, 30.0), {Writing::fast, 600.0}}) {
    StopPolicy policy({.duration = 1});
    CHECK(policy.decide({.now = 1, .writing = writing}) == Action::await_save);
    CHECK(policy.decide({.now = max_wait, .writing = writing}) == Action::await_save);
    CHECK(policy.decide({.now = max_wait + 1, .writing = writing}) == Action::terminate);
  }
  StopPolicy policy({.memory = 1});
  CHECK(policy.decide({.now = 1, .memory = 2, .writing = Writing::checkpoint_open}) ==
        Action::await_save);
  CHECK(policy.decide({.now = 4, .memory = 2, .writing = Writing::checkpoint_open}) ==
        Action::terminate);
}

TEST_CASE("past the limit, a save is spared until the kernel's own limit is near") {
  StopPolicy policy({.memory = GiB});
  CHECK(policy.decide({.now = 1, .memory = GiB}) == Action::none);
  CHECK(policy.decide({.now = 2, .memory = 2 * GiB, .saving = true}) == Action::await_save);
  CHECK(policy.decide({.now = 3, .memory = 3 * GiB, .is_critical = true, .saving = true}) ==
        Action::terminate);
  CHECK(policy.outcome() == Outcome::over_limit);
}

TEST_CASE("past --limit, a job that can respond gets a moment, unless it is far past") {
  StopPolicy::Input input{.now = 1, .memory = GiB + MiB, .rescue = {.can_respond = true}};
  StopPolicy waiting({.memory = GiB, .rescue = true});
  CHECK(waiting.decide(input) == Action::none);
  CHECK(waiting.is_over_limit());
  StopPolicy rescued = waiting;
  CHECK(rescued.decide({.now = 2, .stopping = true, .rescue = {.is_done = true}}) !=
        Action::terminate);
  CHECK(rescued.outcome() == Outcome::rescued);

  StopPolicy far_over = waiting;
  CHECK(far_over.decide({.now = 2, .memory = 2 * GiB, .rescue = input.rescue}) ==
        Action::terminate);
  input.now = 4;
  CHECK(waiting.decide(input) == Action::terminate);
  CHECK(waiting.outcome() == Outcome::over_limit);
}

TEST_CASE("a rescue whose saves outlast the grace period still gets to say that it is done") {
  StopPolicy policy({.memory = GiB, .rescue = true});
  const auto at = [&](Seconds now, bool saving) {
    return policy.decide(
        {.now = now, .memory = GiB + MiB, .saving = saving, .rescue = {.can_respond = true}});
  };
  CHECK(at(1, false) == Action::none);
  for (const Seconds start : {2.0, 20.0}) {
    CHECK(at(start, true) == Action::await_save);
    CHECK(at(start + 15, true) == Action::await_save);
    CHECK(at(start + 15.1, false) == Action::await_save);
    CHECK(at(start + 17, false) == Action::none);
  }
  SUBCASE("and is rescued") {
    CHECK(policy.decide({.now = 38, .stopping = true, .rescue = {.is_done = true}}) !=
          Action::terminate);
    CHECK(policy.outcome() == Outcome::rescued);
  }
  SUBCASE("but a job that only goes on saving is ended") {
    for (int second = 38; second < 100 && !policy.has_terminated(); ++second) {
      at(second, true);
      at(second + 0.5, false);
    }
    CHECK(policy.outcome() == Outcome::over_limit);
  }
}

TEST_CASE("the kernel's limit ends a job only under --rescue") {
  const StopPolicy::Input input{.now = 1, .is_critical = true};
  CHECK(StopPolicy({.memory = GiB}).decide(input) == StopPolicy::Action::none);
  CHECK(StopPolicy({.rescue = true}).decide(input) == StopPolicy::Action::terminate);
}

}  // namespace lowtide
