#include "monitor/supervise/watcher.h"

#include <fmt/format.h>

#include <algorithm>
#include <utility>

#include "base/error.h"
#include "monitor/policy/restarts.h"
#include "monitor/sampling/sample_totals.h"
#include "monitor/supervise/job_metrics.h"
#include "platform/child_process.h"
#include "platform/clock.h"

namespace lowtide {
namespace {

constexpr Seconds wait_after_failure = 0.05;
constexpr Seconds max_reply_delay = 0.25;
constexpr Seconds python_startup_time = 3;
constexpr int max_messages_per_tick = 64;

}  // namespace

Watcher::Watcher(ProcessTree tree, const Process& job, ProbeLink* link, StopConditions conditions,
                 RunLog& run_log, const DescribeEvent& describe)
    : run_log_(run_log),
      describe_(describe),
      link_(link),
      sampler_(std::move(tree), job, conditions.memory, run_log),
      exit_evidence_(job, sampler_, run_log),
      controller_(conditions, sampler_, run_log, describe) {
  raise_open_file_limit();  // the tree keeps a file open for each process
}

template <typename Work>
void Watcher::catch_failure(Work work) {
  try {
    work();
  } catch (const std::exception& error) {
    run_log_.notice(fmt::format("the job goes on, but sampling failed: {}", error.what()));
  }
}

bool Watcher::run_once(EventSource other) {
  const EventSource messages = link_ == nullptr ? EventSource::none : link_->events();
  const auto ready = wait_for_events({other, messages}, next_wait_);

  if (ready[1]) catch_failure([this] { receive_messages(); });
  // Before any reply: a process that announces a save waits, so no signal can race with the save.
  catch_failure([this] { controller_.update(awaits_last_census()); });
  catch_failure([this] { send_replies(); });
  next_wait_ = wait_after_failure;
  catch_failure([this] {
    next_wait_ = sampler_.advance();
    send_replies();
    check_for_missing_probes();
    warn();
  });
  catch_failure([this] { exit_evidence_.update(); });
  catch_failure([this] { run_log_.show_progress(std::exchange(has_new_finding_, false)); });
  return ready[0];
}

void Watcher::receive_messages() {
  for (int count = 0; count < max_messages_per_tick; ++count) {
    std::optional<ProbeLink::Received> received;
    try {
      received = link_->receive();
    } catch (const Error& error) {
      run_log_.notice(fmt::format("a message on the probe's socket was ignored: {}", error.what()));
      continue;
    }
    if (!received) return;
    ProbeMessage& message = received->message;
    if (message.event == "metrics") {
      send_metrics(*received);
      continue;
    }
    if (!processes().contains(message.pid)) {  // gVisor may name the sending thread instead
      message.pid = Process(message.pid).thread_owner().value_or(message.pid);
    }
    if (message.census) {
      record_source_lines(*received);
      record_census(message.pid, std::move(*message.census));
      continue;
    }
    if (message.cell) {
      source_quoter_.add(std::move(*message.cell));
      link_->reply(*received, ProbeReply{});
      continue;
    }
    exit_evidence_.add(message);
    if (!sampler_.handle_message(message)) continue;
    record_source_lines(*received);
    message.time = run_log_.now();
    if (message.height) record_height(message, *message.height);
    controller_.on_message(message);
    if (message.nan || !message.input_ranges.empty()) warn_of_inputs();
    unanswered_.push_back(std::move(*received));
  }
}

void Watcher::record_source_lines(const ProbeLink::Received& received) {
  const auto sender = processes().find(received.message.pid);
  if (received.locations.empty() || sender == processes().end()) return;
  const std::chrono::duration<double> age(run_log_.now() - sender->second.first_seen);
  const auto start = std::chrono::system_clock::now() -
                     std::chrono::duration_cast<SourceQuoter::Time::duration>(age);
  for (const auto& location : received.locations) {
    if (const auto line = source_quoter_.quote(location, start)) run_log_.recorder().write(*line);
  }
}

void Watcher::send_replies() {
  std::erase_if(unanswered_, [this](const ProbeLink::Received& received) {
    const ProbeMessage& message = received.message;
    // The reply lets the loader's workers exit, so give the page scan time to reach them.
    const bool must_wait = message.workers_leaving && sampler_.is_scanning_pages() &&
                           run_log_.now() < message.time + max_reply_delay;
    if (must_wait) return false;
    ProbeReply reply = controller_.reply_to(message);
    reply.census = plan_census(message);
    reply.started_over = is_starting_over(run_log_.summary(), message);
    if (message.inventory) run_log_.await_written();
    link_->reply(received, reply);
    return true;
  });
}

/// Beyond the budget, the figures are those of the last tick.
void Watcher::send_metrics(const ProbeLink::Received& request) {
  if (const Seconds now = run_log_.now(); metrics_budget_.allows(0, now)) {
    const auto cpu_time = Stopwatch::cpu();
    sampler_.tick();
    metrics_budget_.spend(cpu_time.elapsed(), now);
  }
  link_->reply(request, encode_metrics(sampler_, run_log_, outlook_));
}

std::optional<CensusPlanner::Reading> Watcher::read_process(Pid pid) const {
  const auto found = processes().find(pid);
  if (found == processes().end()) return std::nullopt;
  const TrackedProcess& process = found->second;
  Sample job{.usage = sampler_.usage()};
  add_process_totals(processes(), job);
  const auto& limit = run_log_.summary().limit;
  return {{.now = run_log_.now(),
           .anonymous = process.memory.rss.anonymous + process.memory.swap.value_or(0),
           .inherited = process.inherited_at_fork,
           .shared = job.usage.shared,
           .copied = job.copied.value_or(0),
           .workers = job.worker_count.value_or(0),
           .descriptors = process.descriptors.value_or(0),
           .epoch = sampler_.progress().place().epoch,
           .headroom = sampler_.machine_and_limits().headroom_at(job.usage.total()),
           .kernel_headroom = sampler_.machine_and_limits().kernel_headroom(),
           .limit = limit ? limit->bytes : 0}};
}

/// The sampler must have handled the message.
std::optional<CensusRequest> Watcher::plan_census(const ProbeMessage& message) {
  if (!CensusPlanner::is_relevant(message, run_log_.summary())) return std::nullopt;
  const auto reading = read_process(message.pid);
  return reading ? census_planner_.consider(message, *reading) : std::nullopt;
}

/// A job over --limit is about to be ended, and its variables with it.
bool Watcher::awaits_last_census() const {
  if (run_log_.summary().actions.alarm ||
      sampler_.machine_and_limits().headroom_at(sampler_.usage().total()) != 0) {
    return false;
  }
  return std::ranges::any_of(sampler_.progress().probes(), [&](const auto& probe) {
    const auto process = processes().find(probe.first);
    return process != processes().end() &&
           census_planner_.is_owed_census(probe.second, process->second.own_anonymous());
  });
}

void Watcher::record_height(const ProbeMessage& message, Height height) {
  height.time = message.time;
  height.pid = message.pid;
  height.rank = message.rank;
  height.place = {.phase = message.phase, .epoch = sampler_.progress().place().epoch};
  height.steps = message.steps;
  const auto reading = read_process(message.pid);
  const bool is_near_limit = reading && reading->is_near_limit();
  run_log_.recorder().offer_height(height, is_near_limit);
  if (is_near_limit) run_log_.sync_soon();
}

void Watcher::record_census(Pid pid, Holdings holdings) {
  const ProbeMessage* sender = sampler_.progress().message_of(pid);
  if (sender == nullptr) return;
  Census census{.time = run_log_.now(),
                .pid = pid,
                .role = sender->role,
                .rank = sender->rank,
                .epoch = sampler_.progress().place().epoch,
                .phase = sender->phase,
                .holdings = std::move(holdings)};
  if (census.holdings.moment == "failure") {  // nobody asked for it
    census.level = read_process(pid).value_or(CensusPlanner::Reading{}).anonymous;
  } else {
    census_planner_.receive(census);
  }
  if (const auto& fault = census.holdings.fault) {
    run_log_.notice("a census failed, so a holder may go unnamed: " + *fault);
  } else {
    run_log_.recorder().offer_census(census);
  }
}

void Watcher::check_for_missing_probes() {
  if (link_ == nullptr) return;
  const Seconds now = run_log_.now();
  for (const auto& [pid, process] : processes()) {
    const bool is_large_python = process.info.name.starts_with("python") && !process.info.forked &&
                                 process.memory.rss.anonymous > 64 * MiB;
    if (is_large_python && now > process.first_seen + python_startup_time &&
        !sampler_.progress().probes().contains(pid)) {
      run_log_.notice(
          "a Python process did not load the probe, so its epochs and saves are not marked; it is "
          "older than 3.9, or runs with -I, -E, -S or a replaced environment");
    }
  }
}

void Watcher::warn() {
  const Seconds now = run_log_.now();
  const RunSummary& summary = run_log_.summary();
  if (!warner_.is_due(now, summary)) return;
  const auto cpu_time = Stopwatch::cpu();
  census_planner_.forget_all_but(processes());
  Diagnosis diagnosis = diagnose_last_attempt(summary);
  for (const Finding& finding : warner_.check(summary, diagnosis)) run_log_.say(describe_(finding));
  outlook_ = Outlook::of(summary, std::move(diagnosis.findings));
  for (const Finding& finding : outlook_.findings) has_new_finding_ |= known_findings_.add(finding);
  warner_.schedule_next(now, cpu_time.elapsed());
}

void Watcher::warn_of_inputs() {
  for (const Finding& finding : warner_.check_inputs(run_log_.summary())) {
    run_log_.say(describe_(finding));
    has_new_finding_ = true;
  }
}

void Watcher::await_empty_tree(Seconds timeout) {
  const Seconds deadline = run_log_.now() + timeout;
  catch_failure([this] { sampler_.refresh(); });
  while (!processes().empty() && run_log_.now() < deadline) run_once(EventSource::none);
}

void Watcher::scan_pages_now() {
  catch_failure([this] { sampler_.scan_pages_now(); });
}

void Watcher::finish() {
  catch_failure([this] { sampler_.finish(); });
}

Ending Watcher::conclude(Ending ending) {
  catch_failure([&] { ending.outcome = exit_evidence_.conclude(ending); });
  return ending;
}

}  // namespace lowtide
