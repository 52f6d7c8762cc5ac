#include "report/json_ending.h"

#include "monitor/recording/codec.h"

namespace lowtide::json {
namespace {

Json unless_empty(const std::string& text) {
  return text.empty() ? Json() : Json(text);
}

Json fields_of(const Victim& victim) {
  return {{"pid", or_null(victim.pid)},
          {"name", unless_empty(victim.name)},
          {"role", name_of(victim.role)},
          {"rank", or_null(victim.rank)},
          {"bytes", or_null(victim.bytes)}};
}

Json fields_of(const Place& place) {
  return {{"phase", or_null(place.phase)}, {"epoch", place.epoch > 0 ? Json(place.epoch) : Json()}};
}

Json fields_of(const OomKill& kill) {
  Json fields{{"killer", name_of(kill.killer)},
              {"seconds", seconds(kill.time)},
              {"victim", fields_of(kill.victim)},
              {"limit_source", kill.source ? Json(name_of(*kill.source)) : Json()},
              {"limit_bytes", or_null(kill.limit)},
              {"cgroup", or_null(kill.cgroup)},
              {"whole_group", kill.whole_group}};
  fields.update(fields_of(kill.place));
  return fields;
}

Json fields_of(const Failure& failure) {
  return {{"type", failure.type},
          {"message", failure.message},
          {"line", or_null(failure.line)},
          {"function", or_null(failure.function)},
          {"causes", failure.causes}};
}

Json fields_of(const DescriptorUse& use) {
  return {{"pid", use.pid}, {"open", use.open}, {"limit", use.limit}};
}

Json fields_of(const Thrashing& thrashing) {
  return {{"from_seconds", seconds(thrashing.from)},
          {"to_seconds", seconds(thrashing.to)},
          {"stalled_seconds", seconds(thrashing.stalled)},
          {"peak_percent", thrashing.peak}};
}

Json fields_of(const Sample& sample) {
  return {
      {"seconds", seconds(sample.time)},     {"phase", or_null(sample.place.phase)},
      {"total_bytes", sample.usage.total()}, {"room_bytes", or_null(room_at(sample))},
      {"swap_bytes", or_null(sample.swap)},  {"stalled_percent", or_null(sample.pressure_full)}};
}

template <typename T>
Json fields_of(const std::optional<T>& value) {
  return value ? fields_of(*value) : Json();
}

Json gpu_figures(const Explanation& found) {
  if (found.cause != "gpu-oom") return nullptr;
  const GpuOom oom = found.gpu_oom.value_or(GpuOom{});
  Json fields{
      {"requested_bytes", oom.requested > 0 ? Json(oom.requested) : Json()},
      {"allocated_bytes", or_null(oom.allocated)},
      {"reserved_bytes", oom.allocated && oom.unused ? Json(*oom.allocated + *oom.unused) : Json()},
      {"capacity_bytes", or_null(oom.capacity)},
      {"free_bytes", or_null(oom.free)},
      {"holders", Json::array()}};
  for (const Holder& holder : found.failure.value_or(Failure{}).holders) {
    fields["holders"].push_back({{"holder", or_null(holder.path)}, {"bytes", holder.device}});
  }
  return fields;
}

Json all_kills(const Clues& clues) {
  Json kills = Json::array();
  for (const OomKill& kill : clues.kills) kills.push_back(fields_of(kill));
  for (const OomKill& kill : clues.aftermath.value_or(Aftermath{}).kills)
    kills.push_back(fields_of(kill));
  return kills;
}

Json has_restarted(const Clues& clues) {
  const auto boot = clues.aftermath ? clues.aftermath->boot : Aftermath::Boot::unknown;
  if (boot == Aftermath::Boot::same) return false;
  return boot == Aftermath::Boot::later ? Json(true) : Json();
}

}  // namespace

Json describe_ending(const Explanation& found, const Clues& clues) {
  const Json kill = fields_of(found.kill.value_or(OomKill{}));
  Json ending{{"cause", found.cause},       {"confidence", name_of(found.confidence)},
              {"fatal", found.fatal},       {"summary", found.summary},
              {"evidence", found.evidence}, {"remedy", unless_empty(found.remedy)},
              {"log", found.quotes},        {"victim", fields_of(found.victim)}};
  ending.update(fields_of(found.place.value_or(Place{})));
  for (const char* key : {"limit_source", "limit_bytes", "cgroup"}) ending[key] = kill[key];
  ending.update(
      {{"kills", all_kills(clues)},
       {"exception", fields_of(found.failure)},
       {"gpu", gpu_figures(found)},
       {"descriptors", fields_of(found.descriptors)},
       {"dev_shm_used_bytes", clues.inquest ? or_null(clues.inquest->dev_shm_last) : Json()},
       {"thrashing", fields_of(clues.stalls.thrashing())},
       {"rebooted", has_restarted(clues)},
       {"last_seconds", Json::array()}});
  for (const Sample& sample : clues.last_seconds())
    ending["last_seconds"].push_back(fields_of(sample));
  return ending;
}

}  // namespace lowtide::json
