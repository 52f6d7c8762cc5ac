#include "report/run/run_answer.h"

#include <doctest/doctest.h>

#include <variant>

#include "base/text.h"
#include "report/findings/cause_text.h"
#include "report/findings/holder_names.h"
#include "unit/monitor/diagnose/fixtures.h"

namespace lowtide::fake_runs {
namespace {

void check_is_plain(const CauseText& text) {
  const auto answer = text.summary + ' ' + text.all_remedies();
  CAPTURE(answer);
  for (const auto& [words, is_code] : split_prose(answer)) {
    for (const char* jargon :
         {"anonymous", "cgroup", "rss", "census", "autograd", "holder", "malloc", "kernel", "heap",
          "sigkill", "sigbus", "descriptor", "allocat"}) {
      CHECK((is_code || lower_case(words).find(jargon) == std::string::npos));
    }
  }
}

/// One of each alternative, but for the GPU's account, which saved recordings cover.
template <typename... Kinds>
std::vector<std::variant<Kinds...>> each_kind_of(const std::variant<Kinds...>& /*tag*/) {
  std::vector<std::variant<Kinds...>> all;
  (..., (std::is_same_v<Kinds, evidence::InGpuAccount> ? void() : all.push_back(Kinds{})));
  return all;
}

Answer answer_to_leak(std::initializer_list<Record> last_records) {
  auto history = following(20, [](int epoch) { return 20 * epoch; });
  for (const Record& record : last_records) history.add(record);
  const auto diagnosis = diagnose(history);
  return RunAnswer::of(history.summary, diagnosis).answer;
}

TEST_CASE("no cause and no ending has jargon outside its evidence") {
  for (const auto& kind : each_kind_of(evidence::OfCause{}))
    check_is_plain(text_of(Finding{.evidence = kind}));
  for (const auto& kind : each_kind_of(evidence::OfEnding{}))
    check_is_plain(text_of(Explanation{.evidence = kind}));
}

TEST_CASE("a variable is named as its code spells it") {
  CHECK(name_plainly({.path = "__main__.main.<locals>.history", .kind = "list"}) ==
        "the list `history` in `main`");
  CHECK(name_variable("pkg.Trainer.fit.<locals>.self.seen") == "`self.seen` in `fit`");
  CHECK(name_variable("__main__.main.<locals>.log.<closure>.seen") == "`seen` in `log`");
  CHECK(name_variable("__main__.<module>.<locals>.kept") == "`kept`");
  CHECK(name_variable("__main__.stream.<locals>") == "`stream`");
  CHECK(name_variable("Out[3]") == "`Out[3]`");
}

TEST_CASE("a kill and the leak that led to it are one answer") {
  const auto answer = answer_to_leak({OomKill{.time = 201, .victim = {.role = Role::trainer}},
                                      Ending{201, Outcome::oom_killed, {}, 9}});
  CHECK(answer.ids == "unexplained-growth, kernel-oom");
  CHECK(answer.summary.starts_with("The job ran out of RAM"));
  CHECK(answer.summary.find("RAM use grows 20.0 MiB per epoch") != std::string::npos);
}

TEST_CASE("a leak is not blamed for an unrelated exception") {
  const auto answer = answer_to_leak(
      {ProbeMessage{.time = 201, .pid = 1, .failure = ExceptionInfo{"KeyError", "7", "a.py:3"}},
       Ending{202, Outcome::exited, 1}});
  CHECK(answer.ids == "exception");
  CHECK(answer.location == "a.py:3");
  CHECK(answer.saving.empty());
}

}  // namespace
}  // namespace lowtide::fake_runs
