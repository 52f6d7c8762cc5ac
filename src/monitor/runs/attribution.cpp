#include "monitor/runs/attribution.h"

#include <algorithm>
#include <csignal>
#include <tuple>

namespace lowtide {
namespace {

using host::LoggedKill;

Bytes bytes_of(const ProcessExit& departure) {
  return departure.process.bytes.value_or(0);
}

/// A count names nobody, and small processes come and go all the time. The kernel picks large ones.
bool is_suspect(const ProcessExit& departure, const Incident& incident) {
  if (departure.time < incident.since || departure.signal.value_or(SIGKILL) != SIGKILL)
    return false;
  const bool is_large = bytes_of(departure) >= std::max(incident.limit / 20, 4 * MiB);
  if (!departure.signal) return is_large;
  return is_large || incident.counted_in_cgroup || bytes_of(departure) >= 256 * MiB;
}

std::vector<ProcessExit> suspects_in(const Incident& incident) {
  std::vector<ProcessExit> suspects;
  for (const ProcessExit& departure : incident.departures) {
    if (is_suspect(departure, incident)) suspects.push_back(departure);
  }
  std::ranges::sort(suspects, {},
                    [](const ProcessExit& one) { return std::tuple(!one.signal, -bytes_of(one)); });
  suspects.resize(std::min(suspects.size(), static_cast<std::size_t>(incident.counted)));
  return suspects;
}

std::vector<OomKill> kills_by_pid(const Incident& incident) {
  std::vector<OomKill> kills;
  for (const LoggedKill& logged : incident.logged) {
    const auto ours = std::ranges::find(incident.departures, logged.pid,
                                        [](const ProcessExit& one) { return one.process.pid; });
    if (ours != incident.departures.end()) kills.push_back(kill_of(*ours, logged));
  }
  if (!kills.empty()) return kills;

  for (ProcessExit& suspect : suspects_in(incident)) {
    if (suspect.process.pid) continue;  // the log would have named it
    suspect.process.pid = incident.logged.back().pid;
    kills.push_back(kill_of(suspect, incident.logged.back()));
    kills.back().inferred = true;
  }
  return kills;
}

std::vector<OomKill> kills_by_coincidence(const Incident& incident) {
  std::vector<OomKill> kills;
  auto unclaimed = incident.logged;
  for (const ProcessExit& suspect : suspects_in(incident)) {
    auto logged = std::ranges::find(unclaimed, suspect.process.name, &LoggedKill::name);
    const bool is_named = logged != unclaimed.end();
    // We may have missed an exec. But with only the machine's count, another name is a neighbour's.
    if (!is_named && !incident.logged.empty() && !incident.counted_in_cgroup) continue;
    if (!is_named && unclaimed.size() == 1) logged = unclaimed.begin();
    const bool is_logged = logged != unclaimed.end();
    kills.push_back(kill_of(suspect, is_logged ? *logged : LoggedKill{}));
    kills.back().inferred = !is_named && !(suspect.signal && incident.counted_in_cgroup);
    if (is_logged) unclaimed.erase(logged);
  }
  return kills;
}

bool was_hit_by(const ProcessExit& departure, const LoggedKill& logged) {
  if (logged.by == LoggedKill::By::earlyoom) return logged.pid == departure.process.pid;
  return logged.by == LoggedKill::By::systemd_oomd && departure.signal == SIGKILL &&
         departure.cgroup && logged.covers(*departure.cgroup);
}

}  // namespace

OomKill kill_of(const ProcessExit& departure, const LoggedKill& logged) {
  OomKill kill{.time = departure.time,
               .victim = departure.process,
               .place = departure.place,
               .cgroup = logged.cgroup,
               .whole_group = logged.whole_group,
               .log = logged.lines};
  if (logged.by == LoggedKill::By::systemd_oomd) kill.killer = Killer::systemd_oomd;
  if (logged.by == LoggedKill::By::earlyoom) kill.killer = Killer::earlyoom;
  if (logged.scope == LoggedKill::Scope::machine) kill.source = LimitSource::machine;
  if (logged.scope == LoggedKill::Scope::cgroup) {
    kill.source = LimitSource::cgroup;
    kill.limit = logged.limit;
  }
  if (!logged.name.empty()) kill.victim.name = logged.name;
  if (logged.bytes) kill.victim.bytes = logged.bytes;
  return kill;
}

std::vector<OomKill> kills_in(const Incident& incident) {
  const bool has_pids = !incident.logged.empty() && !incident.pid_namespace;
  auto kills = has_pids ? kills_by_pid(incident) : kills_by_coincidence(incident);
  for (OomKill& kill : kills) kill.time = std::min(kill.time, incident.time);
  return kills;
}

std::vector<OomKill> kills_by_daemons(std::span<const LoggedKill> logged,
                                      std::span<const ProcessExit> departures) {
  std::vector<OomKill> kills;
  for (const ProcessExit& departure : departures) {
    const auto entry = std::ranges::find_if(
        logged, [&](const LoggedKill& one) { return was_hit_by(departure, one); });
    if (entry != logged.end()) kills.push_back(kill_of(departure, *entry));
  }
  return kills;
}

}  // namespace lowtide
