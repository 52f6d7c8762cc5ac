#include "monitor/supervise/run.h"

#include <fmt/format.h>
#include <linux/magic.h>
#include <poll.h>
#include <sys/vfs.h>
#include <unistd.h>

#include <algorithm>

#include "monitor/policy/restarts.h"
#include "monitor/recording/secrets.h"
#include "monitor/runs/header.h"
#include "monitor/supervise/watcher.h"
#include "platform/folder.h"

namespace lowtide {
namespace {

constexpr Seconds moment_for_helpers = 0.1;    // such as multiprocessing's, which end with the job
constexpr Seconds time_for_a_fork_server = 5;  // it ends by itself, but must unload torch
constexpr Seconds longest_wait_for_nodes = 180;  // more than a watcher gives a job to wind down

std::vector<std::string> our_environment() {
  std::vector<std::string> environment;
  for (char* const* entry = environ; *entry != nullptr; ++entry) environment.emplace_back(*entry);
  return environment;
}

/// -o may name any folder, and what is there already is not ours to replace.
fs::path free_rescue_folder(const fs::path& parent) {
  std::error_code ignored;
  fs::path folder = fs::absolute(parent / "rescue", ignored).lexically_normal();
  for (int number = 2; is_taken(folder); ++number) {
    folder.replace_filename(fmt::format("rescue-{}", number));
  }
  return folder;
}

bool is_in_memory(const fs::path& folder) {
  struct statfs mount{};
  return ::statfs(folder.c_str(), &mount) == 0 && mount.f_type == TMPFS_MAGIC;
}

}  // namespace

Run::Run(RunPlan plan, const fs::path& folder) : plan_(std::move(plan)), duties_{.fix = plan_.fix} {
  if (plan_.restarts > 0) plan_.bounds.rescue = true;
  if (plan_.bounds.rescue) duties_.rescue_to = free_rescue_folder(folder);
  ::getrlimit(RLIMIT_NOFILE, &descriptors_);
  try {
    if (plan_.probe) link_.emplace();
  } catch (const Error& error) {
    probe_failure_ = error.what();
  }
  launch(plan_.restarts > 0);
}

void Run::launch(bool may_come_again) {
  ::setrlimit(RLIMIT_NOFILE, &descriptors_);
  job_.emplace(signals_, plan_.command,
               link_ ? link_->inject(our_environment(), duties_) : our_environment());
  if (!may_come_again) let_go_of_stdin_and_stdout();
}

void Run::watch(Journal& journal, const RollCall& roll_call) {
  for (int restarts = 0; job_; ++restarts) {
    begin_record(journal, job_->pid(), restarts);
    watch_attempt(journal, *job_);
    const bool is_rescued = journal.summary().ending.outcome == Outcome::rescued;
    if (!is_rescued || plan_.restarts == 0 || !restart(journal, restarts + 1, roll_call)) return;
  }
}

void Run::begin_record(Journal& journal, Pid pid, int restarts) const {
  Header header = make_header(pid, plan_.command, our_environment());
  header.probe = link_.has_value();
  header.fix = header.probe && plan_.fix;
  if (restarts > 0) header.restarts = restarts;
  if (duties_.rescue_to) header.folder = mask_secrets(duties_.rescue_to->native());
  journal.recorder().write(header);
  if (probe_failure_) journal.notice("the job runs without the probe: " + *probe_failure_);
  if (duties_.rescue_to && is_in_memory(duties_.rescue_to->parent_path())) {
    journal.notice("the run's folder is in RAM, so a rescue there needs memory; see -o");
  }
}

/// A new launcher would meet the old one of a node that is slow to exit, and both would hang.
Run::Roll Run::await_other_nodes(const Journal& journal, int attempts, const RollCall& roll_call) {
  const auto waited = Stopwatch::wall();
  while (true) {
    const Roll roll = roll_call(attempts);
    if (roll != Roll::some_still_run || !job_ || job_->was_asked_to_end()) return roll;
    if (waited.elapsed() > longest_wait_for_nodes) {
      journal.say("another node's job has not ended, and is waited for no longer");
      return roll;
    }
    pollfd signals{.fd = signals_.fd(), .events = POLLIN};
    if (::poll(&signals, 1, 250) > 0) job_->attend();
  }
}

bool Run::restart(Journal& journal, int restarts, const RollCall& roll_call) {
  auto refusal = reason_not_to_restart(journal.summary(), plan_.restarts);
  if (!refusal && await_other_nodes(journal, restarts, roll_call) == Roll::one_has_left) {
    refusal = "another node's job has ended for good";
  }
  if (job_ && job_->was_asked_to_end()) refusal = "it was sent a signal to end";
  try {
    if (!refusal) launch(restarts < plan_.restarts);
  } catch (const Error& error) {
    refusal = error.what();
  }
  if (refusal) {
    journal.add_closing_notice("the job is not restarted: " + *refusal);
    return false;
  }
  journal.say(fmt::format("restarting the job ({} of at most {})", restarts, plan_.restarts));
  plan_.bounds = bounds_after(plan_.bounds, journal.summary());
  journal.reopen();
  return true;
}

void Run::watch_attempt(Journal& journal, Job& job) {
  Watcher watcher(Tree("/", job.pid(), ::getpid(), {job.witness()}), job.pid(),
                  link_ ? &*link_ : nullptr, plan_.bounds, journal);
  // A job that ends by itself may leave processes behind, as it could without us. One that we end
  // may not.
  while (!job.ending() || (watcher.forced_outcome() && job.has_orphans_to_await())) {
    if (watcher.work(signals_.fd())) job.attend();
  }
  const bool has_fork_server = std::ranges::any_of(
      watcher.members(), [](const auto& entry) { return entry.second.is_fork_server; });
  watcher.linger(has_fork_server ? time_for_a_fork_server : moment_for_helpers);
  watcher.finish();

  Ending ending = job.ending().value_or(Ending{});
  ending.outcome = watcher.forced_outcome().value_or(ending.outcome);
  if (plan_.bounds.epochs && !watcher.forced_outcome() &&
      journal.summary().count_of("epoch") == 0) {
    journal.notice(
        "--epochs had no effect, since no epoch was seen; use --for, or lowtide.phase()");
  }
  if (const auto* largest = largest_of(watcher.members())) {
    journal.notice(
        fmt::format("the command left processes running; `lowtide attach {}` watches the largest",
                    largest->first));
  }
  journal.close(watcher.conclude(ending));
}

}  // namespace lowtide
