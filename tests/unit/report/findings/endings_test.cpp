#include "report/findings/cause_text.h"

#include <doctest/doctest.h>

#include "monitor/diagnose/diagnosis.h"

namespace lowtide {
namespace {

CauseText text_of_ending(std::initializer_list<Record> records) {
  RunSummary summary(16);
  summary.add(Header{.pid = 1});
  for (const Record& record : records) summary.add(record);
  return text_of(explain_ending(summary).value_or(Explanation{}));
}

TEST_CASE("a fatal kill names its victim and the limit, and how the job then exited") {
  const auto text = text_of_ending({OomKill{.time = 100,
                                            .victim = {.pid = 2, .role = Role::worker},
                                            .place = {"epoch", 3},
                                            .source = LimitSource::cgroup},
                                    Ending{101, Outcome::oom_killed, 1}});
  CHECK(text.summary == "The job ran out of RAM in epoch 3, and a data loader worker was killed.");
  CHECK(text.evidence ==
        std::vector<std::string>{"The kernel's OOM killer killed a loader worker (pid 2) in epoch "
                                 "3: its cgroup reached its limit.",
                                 "The job then exited with code 1."});
}

TEST_CASE("a kill that the job survived is told beside the exception that ended it") {
  const ExceptionInfo raised{.type = "ValueError", .message = "the loss is NaN"};
  const auto text = text_of_ending({OomKill{.time = 5, .victim = {.pid = 2}, .log = {"Killed 2"}},
                                    ProbeMessage{.time = 100, .pid = 1, .failure = raised},
                                    Ending{101, Outcome::exited, 1}});
  CHECK(text.summary == "The job failed with the error `ValueError` 1 min 40 s into the run.");
  REQUIRE(text.evidence.size() == 2);
  CHECK(text.evidence[0].starts_with("`ValueError` ended a process of the job (pid 1)"));
  CHECK(text.evidence[1].ends_with("The job went on without it."));
  CHECK(text.quotes == std::vector<std::string>{"ValueError: the loss is NaN", "Killed 2"});
}

}  // namespace
}  // namespace lowtide
