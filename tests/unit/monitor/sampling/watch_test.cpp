#include <doctest/doctest.h>

#include "monitor/recording/codec.h"
#include "monitor/sampling/progress.h"
#include "monitor/sampling/roles.h"
#include "monitor/sampling/survey.h"
#include "monitor/sampling/survey_planner.h"
#include "monitor/sampling/tree.h"
#include "monitor/supervise/masking.h"
#include "support/native/fake_root.h"

namespace lowtide {
namespace {

constexpr Pid watcher = 5;

Bytes total_of(Tree& tree) {
  tree.discover(1);
  tree.refresh();
  Bytes total = 0;
  for (const auto& [pid, member] : tree.members()) total += member.own_anonymous();
  tree.note_total(total);
  return total;
}

host::Footprint anonymous(Bytes rss, Bytes pss, Bytes uss) {
  return {{rss}, {pss}, {uss}};
}

/// The share of a core that surveys take in a day, on a machine whose other jobs never rest.
double survey_share(Bytes resident, Bytes correction) {
  SurveyPlanner planner;
  Seconds spent = 0;
  constexpr int seconds = 86400;
  for (int second = 0; second < seconds; ++second) {
    const SurveyPlanner::Evidence evidence{.now = static_cast<Seconds>(second),
                                           .at_epoch_end = true,
                                           .resident = resident,
                                           .estimate = GiB,
                                           .doubt = max_bytes,
                                           .on_machine = second * GiB};
    if (!planner.wants_survey(evidence)) continue;
    const Seconds cost = 0.01 * static_cast<double>(resident) / GiB;
    planner.note_survey(evidence, cost, correction);
    spent += cost;
  }
  return spent / seconds;
}

}  // namespace

TEST_CASE("the tree takes descendants and orphans, whatever their pids, and nobody else") {
  const FakeRoot root;
  for (const auto& [pid, parent] :
       {std::pair(900, watcher), {901, watcher}, {30, 900}, {20, 30}, {40, watcher}, {50, 1}}) {
    root.set({.pid = pid, .parent = parent, .anonymous = MiB});
  }
  Tree tree(root.path(), 900, watcher, {901});
  CHECK(total_of(tree) == 4 * MiB);
  CHECK(tree.ancestors_of(20) == std::vector<Pid>{30, 900});
}

TEST_CASE("pages shared through fork count once") {
  const FakeRoot root;
  root.set({.pid = 10, .parent = watcher, .anonymous = 900 * MiB});
  Tree tree(root.path(), 10, watcher, {});
  for (const Pid pid : {11, 12}) root.set({pid, 10, true, 900 * MiB});
  REQUIRE(total_of(tree) == 900 * MiB);

  SUBCASE("and what a child allocates adds") {
    root.set({11, 10, true, 1000 * MiB});
    CHECK(total_of(tree) == 1000 * MiB);
  }
  SUBCASE("also for the orphan of a double fork") {
    root.end(11);
    root.end(12);
    total_of(tree);
    root.set({14, watcher, true, 900 * MiB});
    CHECK(total_of(tree) == 900 * MiB);
  }
  SUBCASE("until a child execs") {
    root.set({11, 10, false, 50 * MiB});
    CHECK(total_of(tree) == 950 * MiB);
  }
  SUBCASE("even after the parent has ended") {
    root.end(10);
    CHECK(total_of(tree) == 900 * MiB);
    root.end(11);
    CHECK(total_of(tree) == 900 * MiB);
  }
  SUBCASE("and twice once the parent has rewritten them, which only a survey shows") {
    const auto child = anonymous(900 * MiB, 450 * MiB, 0);
    tree.calibrate({{10, anonymous(900 * MiB, 900 * MiB, 900 * MiB)}, {11, child}, {12, child}});
    CHECK(total_of(tree) == 1800 * MiB);
    CHECK(tree.members().at(10).own_anonymous() == 900 * MiB);
  }
}

TEST_CASE("a high-water mark reveals a spike between readings, unless file pages made it") {
  const FakeRoot root;
  root.set({.pid = 10, .anonymous = 100 * MiB});
  Tree tree(root.path(), 10, watcher, {});
  total_of(tree);
  root.set({.pid = 10, .anonymous = 100 * MiB, .high_water = 400 * MiB});
  CHECK(tree.refresh_fully() == 400 * MiB);

  root.set({.pid = 10, .anonymous = 100 * MiB, .file = 700 * MiB});
  total_of(tree);
  root.set({.pid = 10, .anonymous = 100 * MiB, .high_water = GiB});
  CHECK_FALSE(tree.refresh_fully());
}

TEST_CASE("with no probe, workers are known by name and the trainer by its workers") {
  const FakeRoot root;
  root.set({.pid = 10, .anonymous = GiB});
  root.set({.pid = 11, .parent = 10, .anonymous = MiB});
  Tree tree(root.path(), 10, watcher, {});
  tree.discover(1);
  assign_roles(tree.members(), {});
  CHECK(tree.members().at(10).role == Role::trainer);

  root.set({.pid = 12, .parent = 11, .name = "pt_data_worker"});
  tree.discover(1);
  assign_roles(tree.members(), {});
  CHECK(tree.members().at(10).role == Role::other);
  CHECK(tree.members().at(11).role == Role::trainer);
  CHECK(tree.members().at(12).role == Role::worker);

  root.write("proc/11/cmdline", "from multiprocessing.forkserver import main; main(3, 4)");
  tree.refresh_fully();
  assign_roles(tree.members(), {});
  CHECK(tree.members().at(10).role == Role::trainer);
  CHECK(tree.members().at(11).role == Role::other);
}

TEST_CASE("shared pages that are mapped during a survey do not count twice") {
  const FakeRoot root;
  root.set({.pid = 10, .anonymous = MiB});
  root.write("proc/10/mountinfo", "1 0 0:26 / /dev/shm rw - tmpfs tmpfs rw\n");
  root.write("proc/10/smaps",
             "7f00-7f10 rw-s 00000000 00:1a 5 /dev/shm/a\nRss: 900 kB\nPss: 900 kB\n");
  Tree tree(root.path(), 10, watcher, {});
  Survey survey(root.path(), tree, {});
  REQUIRE(survey.advance());
  CHECK(survey.unheld_shared(tree) == 900 * KiB);
  tree.members().at(10).status.rss.shared += 100 * KiB;
  CHECK(survey.unheld_shared(tree) == 800 * KiB);
}

TEST_CASE("pages that are copied during a survey call for another") {
  SurveyPlanner planner;
  SurveyPlanner::Evidence evidence{
      .now = 1, .at_epoch_end = true, .estimate = GiB, .doubt = max_bytes, .on_machine = 2 * GiB};
  REQUIRE(planner.wants_survey(evidence));
  evidence.on_machine = (2 * GiB) + (200 * MiB);
  planner.note_survey(evidence, 0.01, 0);
  CHECK(planner.has_drifted(evidence));
}

TEST_CASE("surveys keep to their share of a core, at any size") {
  for (const Bytes resident : {GiB, 80 * GiB, 2000 * GiB}) {
    CHECK(survey_share(resident, GiB) < 0.0031);
    CHECK(survey_share(resident, GiB) > 0.002);
  }
  CHECK(survey_share(GiB, 0) < 0.0015);  // those that correct nothing become rare
}

TEST_CASE("other jobs' memory calls for no survey where forks share next to nothing") {
  SurveyPlanner planner;
  SurveyPlanner::Evidence evidence{
      .now = 1, .estimate = 8 * GiB, .last_fork = 0.5, .doubt = 50 * MiB, .on_machine = 9 * GiB};
  REQUIRE(planner.wants_survey(evidence));
  evidence.on_machine = 12 * GiB;
  CHECK(planner.has_drifted(evidence));  // what they share is still a guess
  planner.note_survey(evidence, 0.1, 0);
  CHECK_FALSE(planner.has_drifted(evidence));
  evidence.doubt = GiB;
  CHECK(planner.has_drifted(evidence));
}

TEST_CASE("hundreds of forks that copy pages are surveyed at once, and then within their share") {
  SurveyPlanner planner;
  constexpr Seconds cost = 6;
  std::vector<int> times;
  for (int second = 0; second < 3600; ++second) {
    const SurveyPlanner::Evidence evidence{.now = static_cast<Seconds>(second),
                                           .resident = 600 * GiB,
                                           .estimate = 3 * GiB,
                                           .last_fork = 0,
                                           .doubt = 597 * GiB,
                                           .on_machine = second * GiB,
                                           .processes = 200};
    if (!planner.wants_survey(evidence)) continue;
    planner.note_survey(evidence, cost, GiB);
    times.push_back(second);
  }
  REQUIRE(times.size() > 10);
  CHECK(times.front() < 10);
  CHECK(static_cast<double>(times.size()) * cost / 3600 < 0.025);
}

TEST_CASE("no text of a probe's message keeps a secret") {
  const std::string text = "password=s3cret";
  const std::vector<Holder> holders{{.path = text, .line = text}};
  ProbeMessage message{
      .path = text,
      .fault = text,
      .failure = Failure{.message = text, .line = text, .causes = {text}, .holders = holders},
      .notice = text,
      .rescue = Rescue{.fault = text},
      .fixes = {{.detail = text}},
      .census = Holdings{.line = text, .holders = holders, .fault = text}};
  mask_secrets_in(message);
  CHECK(encode(message).find("s3cret") == std::string::npos);
}

TEST_CASE("whatever the probes claim, their sums can be recorded") {
  Progress progress;
  for (Pid pid = 1; pid <= 600; ++pid) {
    const Counts counts{{"epoch", max_bytes}, {std::to_string(pid), 1}};
    progress.update({.pid = pid,
                     .role = Role::trainer,
                     .rank = pid <= 300 ? 0 : pid,
                     .steps = max_bytes,
                     .counts = counts,
                     .heap_used = max_bytes});
  }
  CHECK(decode(encode(Sample{.place = progress.place(),
                             .steps = progress.steps(),
                             .counts = progress.counts(),
                             .heap_used = progress.sum(&ProbeMessage::heap_used)})));
}

TEST_CASE("ranks count an epoch once, and scripts in sequence add up") {
  Progress progress;
  CHECK_FALSE(progress.is_known());
  progress.update({.pid = 1, .role = Role::trainer, .counts = {{"epoch", 2}}});
  progress.retire(1);
  const ProbeMessage first{.pid = 2,
                           .role = Role::trainer,
                           .rank = 0,
                           .phase = "save",
                           .counts = {{"epoch", 3}, {"save", 1}}};
  progress.update(first);
  progress.update(
      {.time = 9, .pid = 3, .role = Role::trainer, .rank = 1, .counts = {{"epoch", 3}}});
  CHECK(progress.counts() == Counts{{"epoch", 5}, {"load", 0}, {"save", 1}, {"validation", 0}});
  CHECK(progress.place() == Place{"save", 5});
  CHECK(progress.epochs_beside(first) == 2);
}

}  // namespace lowtide
