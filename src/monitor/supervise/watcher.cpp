#include "monitor/supervise/watcher.h"

#include <fmt/format.h>
#include <poll.h>
#include <sys/resource.h>

#include <algorithm>
#include <array>
#include <cmath>

#include "base/error.h"

namespace lowtide {
namespace {

constexpr Seconds pause_after_failure = 0.05;
constexpr Seconds longest_hold = 0.25;
constexpr Seconds python_start_up = 3;
constexpr int most_messages_at_once = 64;

/// We hold a descriptor for each process. The job has been started, so it keeps its own limit.
void allow_many_descriptors() {
  if (rlimit limit{}; ::getrlimit(RLIMIT_NOFILE, &limit) == 0) {
    limit.rlim_cur = limit.rlim_max;
    ::setrlimit(RLIMIT_NOFILE, &limit);
  }
}

}  // namespace

Watcher::Watcher(Tree tree, Pid job, ProbeLink* link, Bounds bounds, Journal& journal)
    : journal_(journal),
      link_(link),
      sampler_("/", std::move(tree), job, bounds.memory, journal),
      coroner_("/", job, sampler_, journal),
      enforcer_(bounds, sampler_, journal),
      inquirer_(sampler_, journal) {
  allow_many_descriptors();
}

template <typename Work>
void Watcher::shielded(Work work) {
  try {
    work();
  } catch (const std::exception& error) {
    journal_.notice(fmt::format("the job goes on, but sampling failed: {}", error.what()));
  }
}

bool Watcher::work(int fd) {
  std::array waiting{pollfd{.fd = fd, .events = POLLIN},
                     pollfd{.fd = link_ == nullptr ? -1 : link_->fd(), .events = POLLIN}};
  ::poll(waiting.data(), waiting.size(), static_cast<int>(std::ceil(std::max(idle_, 0.0) * 1000)));
  const bool has_mail = waiting[1].revents != 0;

  if (has_mail) shielded([this] { listen(); });
  // Before any answer: a process that announces a save waits, so no signal can cross with it.
  shielded([this] { enforcer_.enforce(); });
  shielded([this] { answer(); });
  idle_ = pause_after_failure;
  shielded([this] {
    idle_ = sampler_.advance();
    answer();
    look_for_silent_pythons();
    inquirer_.warn();
  });
  shielded([this] { coroner_.look(); });
  return waiting[0].revents != 0;
}

void Watcher::listen() {
  for (int count = 0; count < most_messages_at_once; ++count) {
    std::optional<ProbeLink::Received> received;
    try {
      received = link_->receive();
    } catch (const Error& error) {
      journal_.notice(fmt::format("a message on the probe's socket was ignored: {}", error.what()));
      continue;
    }
    if (!received) return;
    if (auto& census = received->message.census) {
      inquirer_.record(received->message.pid, std::move(*census));
      continue;
    }
    if (auto& failure = received->message.failure)
      coroner_.examine(received->message.pid, *failure);
    if (!sampler_.hear(received->message)) continue;
    received->message.time = journal_.now();
    enforcer_.heard(received->message);
    unanswered_.push_back(std::move(*received));
  }
}

void Watcher::answer() {
  std::erase_if(unanswered_, [this](const ProbeLink::Received& received) {
    const ProbeMessage& message = received.message;
    // Workers that are about to end can be measured now or never.
    const bool hold = message.workers_leaving && sampler_.is_surveying() &&
                      journal_.now() < message.time + longest_hold;
    if (hold) return false;
    ProbeReply reply = enforcer_.reply_to(message);
    reply.census = inquirer_.order_for(message);
    link_->reply(received.sender, reply);
    return true;
  });
}

void Watcher::look_for_silent_pythons() {
  if (link_ == nullptr) return;
  const Seconds now = journal_.now();
  for (const auto& [pid, member] : members()) {
    const bool is_large_python = member.identity.name.starts_with("python") &&
                                 !member.identity.forked && member.status.rss.anonymous > 64 * MiB;
    if (is_large_python && now > member.born + python_start_up &&
        !sampler_.progress().processes().contains(pid)) {
      journal_.notice(
          "a Python process did not load the probe, so its epochs and saves are not marked; it is "
          "older than 3.9, or runs with -I, -E, -S or a replaced environment");
    }
  }
}

void Watcher::linger(Seconds duration) {
  const Seconds end = journal_.now() + duration;
  shielded([this] { sampler_.look_again(); });
  while (!members().empty() && journal_.now() < end) work(-1);
}

void Watcher::survey_now() {
  shielded([this] { sampler_.survey_now(); });
}

void Watcher::finish() {
  shielded([this] { sampler_.finish(); });
}

Ending Watcher::conclude(Ending ending) {
  shielded([&] { ending.outcome = coroner_.conclude(ending); });
  return ending;
}

}  // namespace lowtide
