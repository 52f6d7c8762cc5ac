#include "report/run_json.h"

#include <ranges>
#include <utility>

#include "monitor/recording/codec.h"
#include "report/findings/cause_text.h"
#include "report/gpu/gpu_json.h"
#include "report/json_values.h"
#include "report/run/rescues.h"

namespace lowtide::json {
namespace {

constexpr int report_format = 1;

Json split_json(const MemorySplit& split) {
  return {{"anonymous_bytes", split.anonymous},
          {"shared_bytes", split.shared},
          {"file_bytes", split.file}};
}

Json epoch_json(const CompactSample& sample) {
  return {{"epoch", sample.epoch},
          {"complete", sample.is_epoch_end},
          {"estimated", sample.estimated},
          {"seconds", seconds(sample.time)},
          {"trainer_bytes", sample.usage.trainer},
          {"workers_bytes", sample.usage.workers},
          {"other_bytes", sample.usage.other},
          {"shared_bytes", sample.usage.shared},
          {"total_bytes", sample.usage.total()},
          {"peak_bytes", sample.peak},
          {"rss_bytes", sample.rss},
          {"pss_bytes", or_null(sample.pss)},
          {"swap_bytes", or_null(sample.swap)},
          {"file_cache_bytes", or_null(sample.page_cache)},
          {"heap_used_bytes", or_null(sample.heap_used)},
          {"gpu_bytes", or_null(sample.gpu)}};
}

Json process_json(const ProcessSample& process) {
  return {{"pid", process.pid},
          {"parent", process.parent},
          {"name", process.name},
          {"role", name_of(process.role)},
          {"rank", or_null(process.rank)},
          {"rss", split_json(process.rss)},
          {"pss", or_null(process.pss, split_json)},
          {"uss", or_null(process.uss, split_json)},
          {"rss_peak_bytes", or_null(process.high_water)},
          {"swap_bytes", or_null(process.swap)},
          {"descriptors", or_null(process.descriptors)},
          {"gpu_bytes", or_null(process.gpu)}};
}

Json rank_json(const Rank& rank) {
  const Usage& usage = rank.level.usage;
  return {{"rank", rank.number},
          {"node", rank.node},
          {"trainer_bytes", usage.trainer},
          {"worker_count", rank.level.worker_count},
          {"workers_bytes", usage.workers},
          {"shared_bytes", usage.shared},
          {"total_bytes", usage.total()},
          {"rise_bytes", or_null(rank.rise)},
          {"gpu_bytes", or_null(rank.level.gpu)},
          {"difference", or_null(describe_difference(rank))}};
}

Json alarm_json(const Alarm& alarm) {
  return {{"seconds", seconds(alarm.time)},
          {"threat", name_of(alarm.threat)},
          {"room_bytes", alarm.headroom},
          {"reserve_bytes", alarm.reserve},
          {"bytes_per_second", alarm.rate},
          {"lead_seconds", seconds(alarm.lead_time)},
          {"stalled_percent", or_null(alarm.stall_percent)}};
}

Json fix_json(const Fix& fix) {
  return {{"action", fix.action},
          {"count", fix.count},
          {"bytes", or_null(fix.bytes)},
          {"seconds", seconds(fix.seconds)},
          {"detail", or_null(fix.detail)}};
}

Json rescue_json(const Actions& actions, const std::string& folder) {
  if (!actions.alarm && actions.rescues.empty()) return nullptr;
  Json files = Json::array();
  Json omissions = Json::array();
  Json fault;
  Json checkpoint;
  for (const ProbeMessage& message : actions.rescues) {
    if (!message.rescue) continue;
    const Rescue& rescue = *message.rescue;
    if (rescue.fault) fault = *rescue.fault;
    if (const auto& own = rescue.checkpoint) {
      checkpoint = {{"framework", own->framework},
                    {"path", own->path},
                    {"bytes", own->bytes},
                    {"kept", own->kept}};
    }
    for (const Omission& omission : rescue.omissions) {
      omissions.push_back({{"what", omission.what},
                           {"reason", name_of(omission.obstacle)},
                           {"text", describe_omission(omission)},
                           {"rank", or_null(message.rank)}});
    }
    for (const RescuedFile& file : rescue.files) {
      files.push_back({{"path", folder + '/' + file.name},
                       {"role", file.role},
                       {"class", file.type},
                       {"bytes", file.bytes},
                       {"steps", message.steps},
                       {"load", python_load_line(file, folder)},
                       {"rank", or_null(message.rank)}});
    }
  }
  return {{"alarm", or_null(actions.alarm, alarm_json)},
          {"by_job", actions.job_stopped_itself()},
          {"files", files},
          {"fault", fault},
          {"trigger", name_of(actions.trigger().value_or(RescueTrigger::memory))},
          {"checkpoint", checkpoint},
          {"not_saved", omissions}};
}

Json reason_json(const RescueReason& reason) {
  return {{"reason", reason.id}, {"text", reason.text}};
}

/// The top level and each node have these fields too, for their last attempt.
Json attempt_json(const Attempt& attempt) {
  return {{"outcome", name_of(attempt.ending.outcome)},
          {"exit_code", or_null(attempt.ending.exit_code)},
          {"signal", or_null(attempt.ending.signal)},
          {"started", attempt.started},
          {"seconds", seconds(attempt.duration)},
          {"peak_bytes", or_null(attempt.peak)},
          {"phase_counts", or_null(attempt.counts)},
          {"steps", or_null(attempt.steps)},
          {"rescue", rescue_json(attempt.actions, attempt.rescue_folder)},
          {"not_rescued", or_null(why_not_rescued(attempt), reason_json)}};
}

Json inventory_json(const InventoryItem& item) {
  return {{"holder", item.holder},
          {"device", item.device},
          {"bytes", item.bytes},
          {"location", or_null(item.line)}};
}

Json node_json(const Node& node) {
  Json gpus = Json::array();
  for (const auto& [uuid, gpu] : node.gpus) {
    gpus.push_back({{"uuid", uuid},
                    {"name", gpu.name},
                    {"total_bytes", or_null(gpu.total)},
                    {"used_bytes", or_null(gpu.used)},
                    {"job_bytes", or_null(gpu.job)}});
  }
  Json fields = node.header.system;
  fields.update(attempt_json(node.last_attempt));
  fields.update({{"recording", node.recording},
                 {"shown", node.is_shown},
                 {"attempt_count", node.attempts},
                 {"cause", node.explanation ? Json(name_of(node.explanation->cause)) : Json()},
                 {"os", name_of(node.header.os)},
                 {"cpus", node.header.cpus},
                 {"memory_bytes", or_null(node.header.memory)},
                 {"swap_bytes", or_null(node.header.swap)},
                 {"dev_shm_bytes", or_null(node.header.dev_shm)},
                 {"limit_bytes", or_null(node.limit, &MemoryLimit::bytes)},
                 {"limit_source", node.limit ? Json(name_of(node.limit->source)) : Json()},
                 {"gpus", gpus}});
  return fields;
}

/// The report's fields, except the lists that write_list() streams.
Json summary_json(const RunSummary& summary, const Node& node) {
  const auto& peak = summary.peak;
  const auto& explanation = node.explanation;
  Json report = attempt_json(node.last_attempt);
  report.update(
      {{"ending", explanation ? ending_json(*explanation, summary.ending_records) : Json()},
       {"peak_phase", peak ? or_null(peak->place.phase) : Json()},
       {"peak_epoch", peak && peak->place.epoch > 0 ? Json(peak->place.epoch) : Json()},
       {"limit_bytes", or_null(node.limit, &MemoryLimit::bytes)},
       {"limit_source", node.limit ? Json(name_of(node.limit->source)) : Json()},
       {"gpu_peak_bytes", or_null(summary.gpu.peak())},
       {"gpu_peaks", array_of(summary.gpu.phase_peaks(), gpu_peak_json)},
       {"gpu_memory", gpu_memory_json(GpuMemory::of(summary).get())},
       {"swap_peak_bytes", or_null(summary.swap_peak)},
       {"commit_peak_bytes", or_null(summary.commit_peak)},
       {"file_peak_bytes", or_null(summary.file_peak)},
       {"inventory",
        summary.inventory ? array_of(summary.inventory->items, inventory_json) : Json()},
       {"command", summary.header.command},
       {"versions", summary.versions},
       {"settings", summary.header.settings},
       {"notices", summary.notices},
       {"attempts", array_of(summary.earlier_attempts, attempt_json)},
       {"fixes", array_of(summary.all_fixes(), fix_json)}});
  report["versions"]["lowtide"] = summary.header.lowtide;
  report["attempts"].push_back(attempt_json(node.last_attempt));
  return report;
}

/// Writes an item at a time, since a long run has too many epochs to hold as a JSON tree.
void write_list(const TextSink& write, const std::string& name, const auto& items, auto convert) {
  write(",\n \"" + name + "\": [");
  const char* separator = "\n  ";
  for (const auto& item : items) write(std::exchange(separator, ",\n  ") + dump(convert(item)));
  write("]");
}

}  // namespace
}  // namespace lowtide::json

void lowtide::write_run_json(const TextSink& write, const RunSummary& summary,
                             const Diagnosis& diagnosis, json::Json fields) {
  using namespace json;
  const Node shown = Node::of(summary);
  fields.update(summary_json(summary, shown));
  write("{\"format\": " + std::to_string(report_format));
  for (const auto& [key, value] : fields.items()) write(",\n \"" + key + "\": " + dump(value));
  const auto nodes = diagnosis.nodes.empty() ? std::vector{shown} : diagnosis.nodes;
  write_list(write, "nodes", nodes, node_json);
  write_list(write, "ranks", diagnosis.ranks, rank_json);
  write_list(write, "findings", diagnosis.findings, finding_json);
  write_list(write, "epochs", summary.epochs(), epoch_json);
  write_list(write, "processes", std::views::values(summary.processes), process_json);
  write("}\n");
}
