#include "monitor/supervise/run.h"

#include <fmt/format.h>

#include <algorithm>

#include "base/error.h"
#include "monitor/policy/restarts.h"
#include "monitor/recording/secrets.h"
#include "monitor/supervise/watcher.h"
#include "platform/clock.h"
#include "platform/folder.h"
#include "platform/machine.h"
#include "platform/process.h"

namespace lowtide {
namespace {

constexpr Seconds helper_exit_time = 0.1;     // multiprocessing's helpers end just after the job
constexpr Seconds slow_helper_exit_time = 5;  // a fork server must unload torch
constexpr Seconds rendezvous_interval = 0.25;
constexpr std::size_t max_recorded_command_length = std::size_t{64} * 1024;

std::vector<std::string> truncated(std::vector<std::string> command) {
  std::size_t remaining = max_recorded_command_length;
  for (std::size_t i = 0; i < command.size(); ++i) {
    if (command[i].size() >= remaining) {
      command[i] = command[i].substr(0, remaining) + "...";
      command.resize(i + 1);
    } else {
      remaining -= command[i].size() + 1;
    }
  }
  return command;
}

/// The first record of an attempt: the job and this machine, with secrets left out.
Header make_header(Pid pid, const std::vector<std::string>& command,
                   const std::vector<std::string>& environment) {
  const Machine machine;
  const MachineMemory memory = machine.memory();
  const SystemInfo system = read_system_info();
  Header header{.lowtide = LOWTIDE_VERSION,
                .started = format_now("%Y-%m-%dT%H:%M:%SZ", TimeZone::utc),
                .pid = pid,
                .command = truncated(mask_secrets(command)),
                .settings = memory_settings(environment),
                .cpus = system.cpus,
                .memory = memory.total,
                .swap = memory.swap_total,
                .os = this_os};
  if (const auto space = machine.shared_memory_space()) header.dev_shm = space->size;
  if (system.glibc) header.system["glibc"] = *system.glibc;
  if (system.host_name) header.system["host"] = *system.host_name;
  if (system.kernel) header.system["kernel"] = *system.kernel;
  if (system.boot_id) header.system["boot_id"] = *system.boot_id;
  return header;
}

/// -o may name any folder, and nothing that is there already may be replaced.
fs::path unused_rescue_folder(const fs::path& parent) {
  fs::path folder = normal_path(parent / "rescue");
  for (int number = 2; path_exists(folder); ++number) {
    folder.replace_filename(fmt::format("rescue-{}", number));
  }
  return folder;
}

bool is_known_to_be_in_memory(const fs::path& folder) {
  try {
    return is_in_memory(folder);
  } catch (const SystemError&) {
    return false;
  }
}

}  // namespace

Run::Run(RunPlan plan, const RunFolder& folder, const SignalListener& signals)
    : plan_(std::move(plan)), signals_(signals) {
  if (plan_.restarts > 0) plan_.stop_conditions.rescue = true;
  if (plan_.stop_conditions.rescue) {
    rescue_folder_ = unused_rescue_folder(folder.path().value_or("."));
  }
  try {
    if (plan_.probe) link_.emplace(folder.path());
  } catch (const Error& error) {
    probe_failure_ = error.what();
  }
  launch(0);
}

void Run::watch(RunLog& run_log, const RunFolder& folder, const DescribeEvent& describe) {
  const RunSummary& summary = run_log.summary();
  for (int restarts = 0;;) {
    write_header(run_log, restarts);
    watch_attempt(run_log, describe);
    if (!wants_restart(summary, plan_.restarts)) return;
    ++restarts;

    auto others = OtherNodes::all_ended;
    if (!reason_not_to_restart(summary, plan_.restarts)) {
      others = await_other_nodes(folder, restarts);
      const bool timed_out = others == OtherNodes::some_running && !job_->status().exit_requested;
      if (timed_out) run_log.say(describe(RendezvousTimeout{}));
    }
    if (const auto refusal = try_restart(summary, others, restarts)) {
      run_log.add_closing_notice(describe(*refusal));
      return;
    }
    run_log.say(describe(RestartEvent{restarts, plan_.restarts}));
    plan_.stop_conditions = remaining_after(plan_.stop_conditions, summary);
    run_log.reopen();
  }
}

void Run::launch(int restarts) {
  job_.reset();
  auto environment = current_environment();
  if (link_) {
    environment =
        link_->inject(std::move(environment), plan_.fix, plan_.watch_inputs, rescue_folder_);
  }
  job_ = ChildProcess::start(signals_, plan_.command, environment);
  if (restarts >= plan_.restarts) release_stdin_and_stdout();  // no later attempt needs them
}

void Run::write_header(RunLog& run_log, int restarts) const {
  Header header = make_header(job_->status().pid, plan_.command, current_environment());
  header.probe = link_.has_value();
  header.fix = header.probe && plan_.fix;
  header.watch_inputs = header.probe && plan_.watch_inputs;
  if (restarts > 0) header.restarts = restarts;
  if (rescue_folder_) header.folder = mask_path(rescue_folder_->string());
  run_log.recorder().write(header);
  if (probe_failure_) run_log.notice("the job runs without the probe: " + *probe_failure_);
  if (rescue_folder_ && is_known_to_be_in_memory(rescue_folder_->parent_path())) {
    run_log.notice("the run's folder is in RAM, so a rescue there needs memory; see -o");
  }
}

void Run::watch_attempt(RunLog& run_log, const DescribeEvent& describe) {
  const ChildProcess::Status& status = job_->status();
  const Process job(status.pid);
  Watcher watcher(ProcessTree(job, current_pid(), status.helpers), job, link_ ? &*link_ : nullptr,
                  plan_.stop_conditions, run_log, describe);
  // On Linux, a job that ends by itself may leave processes behind, as it could without lowtide. A
  // job that lowtide ends may not.
  while (!status.has_ended() || (watcher.forced_outcome() && status.has_orphans_to_await) ||
         watcher.is_awaiting_rescue()) {
    if (watcher.run_once(signals_.events())) job_->handle_signals();
    if (status.got_sigterm) watcher.on_sigterm();
  }
  const bool has_fork_server = std::ranges::any_of(
      watcher.processes(), [](const auto& entry) { return entry.second.is_fork_server; });
  const bool is_patient = has_fork_server || status.ends_orphans;
  watcher.await_empty_tree(is_patient ? slow_helper_exit_time : helper_exit_time);
  watcher.finish();

  const auto forced = watcher.forced_outcome();
  if (plan_.stop_conditions.epochs && !forced && run_log.summary().count_of("epoch") == 0) {
    run_log.notice(
        "--epochs had no effect, since no epoch was seen; use --for, or lowtide.phase()");
  }
  const auto* largest = largest_process(watcher.processes());
  if (largest != nullptr && status.ends_orphans) {
    run_log.notice(fmt::format("the command left processes running, such as {}, and they are ended",
                               mask_name(largest->info.name)));
  } else if (largest != nullptr) {
    run_log.notice(
        fmt::format("the command left processes running; `lowtide attach {}` watches the largest",
                    largest->handle.pid()));
  }
  const Outcome outcome = forced.value_or(status.signal ? Outcome::killed : Outcome::exited);
  run_log.close(watcher.conclude(
      {.outcome = outcome, .exit_code = status.exit_code, .signal = status.signal}));
}

/// A new launcher would connect to the old one of a node that is slow to exit, and both would hang.
OtherNodes Run::await_other_nodes(const RunFolder& folder, int attempts) {
  const auto waited = Stopwatch::wall();
  while (true) {
    const OtherNodes others = folder.rendezvous(attempts);
    if (others != OtherNodes::some_running || job_->status().exit_requested ||
        waited.elapsed() > rendezvous_timeout) {
      return others;
    }
    if (wait_for_events({signals_.events()}, rendezvous_interval)[0]) job_->handle_signals();
  }
}

std::optional<NoRestartEvent> Run::try_restart(const RunSummary& summary, OtherNodes others,
                                               int restarts) {
  const auto reason =
      reason_not_to_restart(summary, plan_.restarts, others, job_->status().exit_requested);
  if (reason) return NoRestartEvent{*reason, plan_.restarts};
  try {
    launch(restarts);
  } catch (const Error& error) {
    return NoRestartEvent{NoRestartReason::launch_failed, plan_.restarts, error.what()};
  }
  return std::nullopt;
}

Attachment::Attachment(Pid pid) : job_(pid) {
  const auto info = job_.info();
  if (!info) throw Error(fmt::format("there is no process {}", pid));
  if (info->is_zombie) throw Error(fmt::format("process {} has already ended", pid));
  if (const auto owner = job_.thread_owner()) {
    throw Error(fmt::format("{} is a thread; attach to its process, {}", pid, *owner));
  }
  if (!job_.memory()) throw Error(fmt::format("{} is a kernel thread", pid));
}

void Attachment::watch(RunLog& run_log, const DescribeEvent& describe) {
  Header header = make_header(job_.pid(), job_.command(), job_.environment());
  header.attached = true;
  run_log.recorder().write(header);
  run_log.notice(
      "from outside, lowtide cannot see epochs, validations, saves, malloc's and torch's own "
      "figures, earlier peaks or the exit code; `lowtide run` can");

  Watcher watcher(ProcessTree(job_, std::nullopt, {current_pid()}), job_, nullptr, {}, run_log,
                  describe);
  // The forks went unseen, so only a scan can tell which pages are shared.
  watcher.scan_pages_now();
  while (!watcher.processes().empty()) {
    if (watcher.run_once(signals_.events()) && signals_.next_exit_request()) break;
  }
  watcher.finish();
  const Outcome outcome = watcher.processes().empty() ? Outcome::exited : Outcome::running;
  run_log.close(watcher.conclude({.outcome = outcome}));
}

void Attachment::watch_with_probe(RunLog& run_log, const DescribeEvent& describe, ProbeLink& link,
                                  bool is_notebook, const std::function<void()>& on_ready) {
  Header header = make_header(job_.pid(), job_.command(), job_.environment());
  header.attached = header.probe = true;
  header.notebook = is_notebook;
  run_log.recorder().write(header);

  Watcher watcher(ProcessTree(job_, std::nullopt, {current_pid()}), job_, &link, {}, run_log,
                  describe);
  watcher.scan_pages_now();
  on_ready();
  const auto is_alive = [&] { return watcher.processes().contains(job_.pid()); };
  while (is_alive()) {
    if (watcher.run_once(signals_.events()) && signals_.next_exit_request()) break;
  }
  watcher.finish();
  run_log.close(watcher.conclude(is_alive() ? Ending{.outcome = Outcome::running}
                                            : watcher.observed_ending()));
}

}  // namespace lowtide
