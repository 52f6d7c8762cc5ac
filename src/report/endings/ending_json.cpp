#include "monitor/recording/codec.h"
#include "report/findings/cause_text.h"
#include "report/run_json.h"

namespace lowtide::json {
namespace {

Json victim_json(const Victim& victim) {
  return {{"pid", or_null(victim.pid)},
          {"name", null_if_empty(victim.name)},
          {"role", name_of(victim.role)},
          {"rank", or_null(victim.rank)},
          {"bytes", or_null(victim.bytes)}};
}

Json place_json(const Place& place) {
  return {{"phase", or_null(place.phase)}, {"epoch", place.epoch > 0 ? Json(place.epoch) : Json()}};
}

Json kill_json(const OomKill& kill) {
  Json fields{{"killer", name_of(kill.killer)},
              {"seconds", seconds(kill.time)},
              {"victim", victim_json(kill.victim)},
              {"limit_source", kill.source ? Json(name_of(*kill.source)) : Json()},
              {"limit_bytes", or_null(kill.limit)},
              {"cgroup", or_null(kill.cgroup)},
              {"whole_group", kill.whole_group}};
  fields.update(place_json(kill.place));
  return fields;
}

Json kills_json(const EndingRecords& records) {
  Json kills = array_of(records.kills, kill_json);
  if (!records.post_mortem) return kills;
  for (const OomKill& kill : records.post_mortem->kills) kills.push_back(kill_json(kill));
  return kills;
}

Json exception_json(const ExceptionInfo& exception) {
  return {{"type", exception.type},
          {"message", exception.message},
          {"line", or_null(exception.line)},
          {"function", or_null(exception.function)},
          {"causes", exception.causes}};
}

Json gpu_oom_json(const Explanation& explanation) {
  const auto* exhausted = std::get_if<evidence::GpuExhausted>(&explanation.evidence);
  if (exhausted == nullptr) return nullptr;
  const GpuOom oom = explanation.gpu_oom.value_or(GpuOom{});
  Json holders = Json::array();
  for (const Holder& holder : exhausted->holders) {
    holders.push_back({{"holder", or_null(holder.path)}, {"bytes", holder.device}});
  }
  return {
      {"requested_bytes", oom.requested > 0 ? Json(oom.requested) : Json()},
      {"allocated_bytes", or_null(oom.allocated)},
      {"reserved_bytes", oom.allocated && oom.unused ? Json(*oom.allocated + *oom.unused) : Json()},
      {"capacity_bytes", or_null(oom.capacity)},
      {"free_bytes", or_null(oom.free)},
      {"holders", holders}};
}

Json descriptors_json(const DescriptorUse& use) {
  return {{"pid", use.pid}, {"open", use.open}, {"limit", use.limit}};
}

Json commit_json(const CommitUse& use) {
  return {{"charge_bytes", use.charge},
          {"limit_bytes", use.limit},
          {"max_limit_bytes", use.max_limit},
          {"job_bytes", or_null(use.job)}};
}

Json thrashing_json(const Thrashing& thrashing) {
  return {{"from_seconds", seconds(thrashing.from)},
          {"to_seconds", seconds(thrashing.to)},
          {"stalled_seconds", seconds(thrashing.stalled)},
          {"peak_percent", thrashing.peak}};
}

Json rebooted_json(const EndingRecords& records) {
  const auto boot = records.post_mortem ? records.post_mortem->boot : PostMortem::Boot::unknown;
  if (boot == PostMortem::Boot::same) return false;
  return boot == PostMortem::Boot::rebooted ? Json(true) : Json();
}

Json sample_json(const Sample& sample) {
  return {
      {"seconds", seconds(sample.time)},     {"phase", or_null(sample.place.phase)},
      {"total_bytes", sample.usage.total()}, {"room_bytes", or_null(room_at(sample))},
      {"swap_bytes", or_null(sample.swap)},  {"stalled_percent", or_null(sample.pressure_full)}};
}

}  // namespace

Json ending_json(const Explanation& explanation, const EndingRecords& records) {
  const CauseText text = text_of(explanation);
  Json ending{{"cause", name_of(explanation.cause)},
              {"confidence", name_of(explanation.confidence)},
              {"fatal", explanation.fatal},
              {"summary", text.summary},
              {"evidence", text.evidence},
              {"remedy", null_if_empty(text.all_remedies())},
              {"log", text.quotes},
              {"victim", or_null(explanation.victim, victim_json)}};
  ending.update(place_json(explanation.place.value_or(Place{})));
  const Json kill = kill_json(explanation.kill.value_or(OomKill{}));
  for (const char* key : {"limit_source", "limit_bytes", "cgroup"}) ending[key] = kill[key];
  const auto& at_exit = records.exit_conditions;
  ending.update({{"kills", kills_json(records)},
                 {"exception", or_null(explanation.failure, exception_json)},
                 {"gpu", gpu_oom_json(explanation)},
                 {"descriptors", or_null(explanation.descriptors, descriptors_json)},
                 {"dev_shm_used_bytes", at_exit ? or_null(at_exit->dev_shm_last) : Json()},
                 {"commit", or_null(explanation.commit, commit_json)},
                 {"thrashing", or_null(records.stalls.thrashing(), thrashing_json)},
                 {"rebooted", rebooted_json(records)},
                 {"last_seconds", array_of(records.last_seconds(), sample_json)}});
  return ending;
}

}  // namespace lowtide::json
