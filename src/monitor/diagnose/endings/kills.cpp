// Explains OOM kills, other SIGKILLs, and recordings that stop without an ending.
#include "monitor/diagnose/endings/explainers.h"

namespace lowtide {
namespace {

std::string boot_id_of(const Header& header) {
  return header.system.contains("boot_id") ? header.system.at("boot_id") : "";
}

EndingCause cause_of_killer(OomKiller killer) {
  if (killer == OomKiller::systemd_oomd) return EndingCause::systemd_oomd;
  return killer == OomKiller::earlyoom ? EndingCause::earlyoom : EndingCause::kernel_oom;
}

Explanation from_kill(const OomKill& kill, evidence::OfEnding evidence, bool is_fatal) {
  return {.cause = cause_of_killer(kill.killer),
          .confidence = kill.inferred ? Confidence::likely : Confidence::confirmed,
          .fatal = is_fatal,
          .evidence = std::move(evidence),
          .victim = kill.victim,
          .place = kill.place,
          .kill = kill};
}

std::optional<evidence::Kills> last_kills(const EndingRecords& records) {
  const OomKill* first = records.last_kill();
  if (first == nullptr) return std::nullopt;
  const OomKill& other =
      first == &records.kills.back() ? records.kills.front() : records.kills.back();
  return {{*first, records.kill_count, other.victim}};
}

}  // namespace

std::optional<Explanation> explain_fatal_kill(const EndingContext& context) {
  const auto kills = last_kills(context.records);
  if (context.ending.outcome != Outcome::oom_killed || !kills) return std::nullopt;
  evidence::FatalKill fatal{*kills};
  if (kills->first.victim.pid != context.summary.header.pid) {
    fatal.exit_code = context.ending.exit_code;
  }
  if (!context.failures.empty()) {
    if (const auto& failure = context.failures.front()->failure)
      fatal.exception_type = failure->type;
  }
  return from_kill(kills->first, fatal, true);
}

std::optional<evidence::SurvivedKill> find_survived_kill(const EndingContext& context) {
  const auto kills = last_kills(context.records);
  if (!kills) return std::nullopt;
  return {{.kills = *kills, .job_went_on = context.ending.outcome != Outcome::lost}};
}

std::optional<Explanation> explain_survived_kill(const EndingContext& context) {
  const auto survived = find_survived_kill(context);
  if (!survived) return std::nullopt;
  return from_kill(survived->kills.first, *survived, false);
}

std::optional<Explanation> explain_sigkill(const EndingContext& context) {
  using Sign = evidence::UnattributedKill::Sign;
  const Ending& ending = context.ending;
  const bool hit_child =
      !context.failures.empty() &&
      mentions(context.failures.front(), {"killed by signal: killed", "sigkill"});
  const bool has_vanished = ending.outcome == Outcome::killed && !ending.signal;
  const bool hit_job =
      has_vanished || (was_ended_by_signal(ending, sigkill) && !was_ended_by_lowtide(ending));
  if (context.is_on_windows() || (!hit_job && !hit_child)) return std::nullopt;

  evidence::UnattributedKill kill{.sign = Sign::exception};
  if (hit_job) kill.sign = ending.signal ? Sign::signal : Sign::exit_code;
  if (has_vanished) kill.sign = Sign::vanished;
  if (context.records.kills.empty()) kill.kernel = evidence::KernelRecord::of(context.summary);
  return Explanation{.cause = EndingCause::unattributed_kill,
                     .confidence = ending.signal ? Confidence::confirmed : Confidence::likely,
                     .evidence = kill,
                     .place = context.last_place(),
                     .failure = hit_child ? context.failures.front()->failure : std::nullopt};
}

std::optional<Explanation> explain_lost_recording(const EndingContext& context) {
  if (context.ending.outcome != Outcome::lost) return std::nullopt;
  const auto& sources = context.records.oom_sources;
  const PostMortem post_mortem = context.records.post_mortem.value_or(PostMortem{});
  const evidence::LostRecording lost{.place = context.last_place().value_or(Place{}),
                                     .time = context.summary.duration(),
                                     .post_mortem = post_mortem,
                                     .kills_whole_group = sources && sources->whole_group,
                                     .boot_id = boot_id_of(context.summary.header)};
  if (!post_mortem.kills.empty()) {
    return from_kill(post_mortem.kills.front(), lost, !post_mortem.job_is_alive);
  }
  // With memory.oom.group set, any kill in the cgroup takes the watcher too.
  const bool was_killed =
      post_mortem.cgroup_kills && lost.kills_whole_group && !post_mortem.job_is_alive;
  return Explanation{.cause = was_killed ? EndingCause::kernel_oom : EndingCause::lost,
                     .confidence = was_killed ? Confidence::likely : Confidence::confirmed,
                     .evidence = lost,
                     .place = context.last_place()};
}

evidence::KernelRecord evidence::KernelRecord::of(const RunSummary& summary) {
  const EndingRecords& records = summary.ending_records;
  const Outcome outcome = summary.ending.outcome;
  return {.sources = records.oom_sources.value_or(OomSources{}),
          .other_kills = records.exit_conditions ? records.exit_conditions->other_kills : 0,
          .covers_whole_run = outcome != Outcome::lost && outcome != Outcome::running,
          .boot_id = boot_id_of(summary.header)};
}

}  // namespace lowtide
