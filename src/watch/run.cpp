#include "watch/run.h"

#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>

#include "watch/header.h"
#include "watch/watcher.h"

namespace lowtide {
namespace {

constexpr Seconds moment_for_helpers = 0.1;  // such as multiprocessing's, which end with the job

std::vector<std::string> our_environment() {
  std::vector<std::string> environment;
  for (char* const* entry = environ; *entry != nullptr; ++entry) environment.emplace_back(*entry);
  return environment;
}

pid_t largest_of(const Members& members) {
  const auto size = [](const auto& entry) { return entry.second.status.rss.total(); };
  return std::ranges::max_element(members, {}, size)->first;
}

}  // namespace

Run::Run(RunPlan plan)
    : plan_(std::move(plan)), job_(signals_, plan_.command, prepare_environment()) {}

std::vector<std::string> Run::prepare_environment() {
  try {
    if (plan_.probe) return link_.emplace().inject(our_environment(), {.fix = plan_.fix});
  } catch (const Error& error) {
    probe_failure_ = error.what();
  }
  return our_environment();
}

void Run::watch(Journal& journal) {
  Header header = make_header(job_.pid(), plan_.command, our_environment());
  header.probe = link_.has_value();
  header.fix = header.probe && plan_.fix;
  journal.recorder().write(header);
  if (probe_failure_) journal.notice("the job runs without the probe: " + *probe_failure_);

  Watcher watcher(Tree("/", job_.pid(), ::getpid(), {job_.witness()}), job_.pid(),
                  link_ ? &*link_ : nullptr, plan_.bounds, journal);
  // A job that ends by itself may leave processes behind, as it could without us. One that we end
  // may not.
  while (!job_.ending() || (watcher.forced_outcome() && job_.has_orphans_to_await())) {
    if (watcher.work(signals_.fd())) job_.attend();
  }
  watcher.linger(moment_for_helpers);
  watcher.finish();

  Ending ending = job_.ending().value_or(Ending{});
  ending.outcome = watcher.forced_outcome().value_or(ending.outcome);
  if (plan_.bounds.epochs && journal.account().count_of("epoch") == 0) {
    journal.notice(
        "--epochs had no effect, since no epoch was seen; use --for, or lowtide.phase()");
  }
  if (!watcher.members().empty()) {
    journal.notice(
        fmt::format("the command left processes running; `lowtide attach {}` watches the largest",
                    largest_of(watcher.members())));
  }
  journal.close(watcher.conclude(ending));
}

}  // namespace lowtide
