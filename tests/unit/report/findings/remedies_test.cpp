#include "report/findings/causes/remedies.h"

#include <doctest/doctest.h>

#include "report/findings/cause_text.h"
#include "unit/monitor/diagnose/fixtures.h"

namespace lowtide::fake_runs {
namespace {

bool says(const std::string& text, std::string_view part) {
  return text.find(part) != std::string::npos;
}

EpochChange fill_deque(std::int64_t maxlen) {
  return [=](int epoch, Sample& sample, Holdings& holdings) {
    leak(epoch, sample, holdings);
    holdings.holders.front().items = epoch;
    holdings.holders.front().max_items = maxlen;
  };
}

TEST_CASE("no forecast goes past a holder's bound") {
  const Finding fits = first_finding(with_censuses(fill_deque(20)));
  CHECK(fits.severity == Severity::note);
  CHECK_FALSE(fits.time_to_limit);
  CHECK(says(text_of(fits).summary, "It stops at 20 items, or about 1.95 GiB."));

  const Finding too_large = first_finding(with_censuses(fill_deque(200)));
  CHECK(too_large.severity == Severity::problem);
  CHECK(too_large.time_to_limit);
}

TEST_CASE("holders that one line fills make one finding") {
  const auto history = with_censuses([](int epoch, Sample& sample, Holdings& holdings) {
    sample.usage.trainer += 100 * MiB * epoch;
    const Addition update{.line = "a.py:3", .how = "call"};
    holdings.holders = {{.path = "metric.preds", .addition = update, .bytes = 60 * MiB * epoch},
                        {.path = "metric.target", .addition = update, .bytes = 40 * MiB * epoch}};
  });
  CHECK(diagnose(history).findings.size() == 1);
  CHECK(first_finding(history).location == "a.py:3");
  CHECK(says(text_of(first_finding(history)).evidence.back(), "`metric.target`"));
}

TEST_CASE("a long graph is blamed on the state that carries it, and spans no more than the run") {
  const Finding finding =
      first_finding(with_censuses([](int epoch, Sample& sample, Holdings& holdings) {
        sample.usage.trainer += 100 * MiB * epoch;
        const auto spanning = [&](const char* path, const char* how, int steps) {
          return Holder{.path = path,
                        .kind = "tensor",
                        .addition = Addition{.line = path, .how = how, .target = path},
                        .graphs = 1,
                        .graph_steps = steps};
        };
        holdings.holders = {spanning("loss", "assign", 31 * epoch),
                            spanning("hidden", "carry", 30 * epoch)};
      }));
  CHECK(finding.holder == "hidden");
  CHECK(says(text_of(finding).evidence.back(), "119 steps"));
  CHECK(says(text_of(finding).remedy, "`hidden = hidden.detach()`"));
}

TEST_CASE("no remedy silently drops the gradients of what feeds backward") {
  Holder holder{.kind = "list",
                .item_kind = "torch.Tensor",
                .addition = Addition{.how = "item", .target = "terms", .value = "a * loss"},
                .graphs = 50};
  CHECK(
      remedy_for_graphs(holder, true, Os::linux).starts_with("Keep `(a * loss).detach()` instead"));
  CHECK(says(remedy_for_graphs(holder, false, Os::linux), "torch.no_grad()"));

  holder.addition = {.how = "item", .target = "terms", .value = "loss", .needs_graph = true};
  for (const bool trains : {true, false}) {
    const auto remedy = remedy_for_graphs(holder, trains, Os::linux);
    CHECK(remedy.starts_with("`terms` feeds `backward`"));
    CHECK_FALSE(says(remedy, "item()"));
    CHECK_FALSE(says(remedy, "no_grad"));
  }
}

TEST_CASE("a method is advised only on what has it") {
  Holder views{.item_kind = "numpy.ndarray",
               .addition = Addition{.how = "item", .value = "row[:2]"},
               .bytes = 100 * MiB,
               .beyond_views = 99 * MiB};
  CHECK(says(remedy_for_objects(views, Os::linux), "`row[:2].copy()`"));
  views.item_kind = "tuple";
  CHECK(says(remedy_for_objects(views, Os::linux), "a `.clone()` of each tensor in `row[:2]`"));
}

}  // namespace
}  // namespace lowtide::fake_runs
