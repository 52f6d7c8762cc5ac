#include "report/json.h"

#include <ranges>

#include "monitor/recording/codec.h"
#include "report/json_actions.h"
#include "report/json_ending.h"
#include "report/json_finding.h"

namespace lowtide {
namespace {

using namespace json;

constexpr int report_format = 1;

Json describe(const std::optional<MemorySplit>& split) {
  if (!split) return nullptr;
  return {{"anonymous_bytes", split->anonymous},
          {"shared_bytes", split->shared},
          {"file_bytes", split->file}};
}

Json describe(const Row& row) {
  return {{"epoch", row.epoch},
          {"complete", row.complete},
          {"estimated", row.estimated},
          {"seconds", seconds(row.time)},
          {"trainer_bytes", row.usage.trainer},
          {"workers_bytes", row.usage.workers},
          {"other_bytes", row.usage.other},
          {"shared_bytes", row.usage.shared},
          {"total_bytes", row.usage.total()},
          {"peak_bytes", row.peak},
          {"rss_bytes", row.rss},
          {"pss_bytes", or_null(row.pss)},
          {"swap_bytes", or_null(row.swap)},
          {"file_cache_bytes", or_null(row.page_cache)},
          {"heap_used_bytes", or_null(row.heap_used)},
          {"gpu_bytes", or_null(row.gpu)}};
}

Json describe(const ProcessSample& process) {
  return {{"pid", process.pid},
          {"parent", process.parent},
          {"name", process.name},
          {"role", name_of(process.role)},
          {"rank", or_null(process.rank)},
          {"rss", describe(process.rss)},
          {"pss", describe(process.pss)},
          {"uss", describe(process.uss)},
          {"rss_peak_bytes", or_null(process.high_water)},
          {"swap_bytes", or_null(process.swap)},
          {"descriptors", or_null(process.descriptors)},
          {"gpu_bytes", or_null(process.gpu)}};
}

Json describe(const Finding& finding) {
  return describe_finding(finding);
}

Json describe(const Rank& rank) {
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
          {"difference", or_null(rank.difference)}};
}

Json describe(const Node& of) {
  const auto& limit = of.limit;
  Json node = Json::object();
  node.update(Json(of.header.system));
  node.update(describe_attempt(of.last));
  node.update({{"recording", of.recording},
               {"shown", of.is_shown},
               {"attempt_count", of.attempts},
               {"cause", of.explanation ? Json(of.explanation->cause) : Json()},
               {"cpus", of.header.cpus},
               {"memory_bytes", or_null(of.header.memory)},
               {"swap_bytes", or_null(of.header.swap)},
               {"dev_shm_bytes", or_null(of.header.dev_shm)},
               {"limit_bytes", limit ? Json(limit->bytes) : Json()},
               {"limit_source", limit ? Json(name_of(limit->source)) : Json()},
               {"gpus", Json::array()}});
  for (const auto& [uuid, gpu] : of.gpus) {
    node["gpus"].push_back({{"uuid", uuid},
                            {"name", gpu.name},
                            {"total_bytes", or_null(gpu.total)},
                            {"used_bytes", or_null(gpu.used)},
                            {"job_bytes", or_null(gpu.job)}});
  }
  return node;
}

/// A row at a time, since a long run has more epochs than are worth holding as JSON.
template <typename Rows>
void write_rows(std::ostream& out, const char* name, Rows&& rows) {
  out << ",\n \"" << name << "\": [";
  const char* separator = "\n  ";
  for (const auto& row : rows) out << std::exchange(separator, ",\n  ") << dump(describe(row));
  out << ']';
}

}  // namespace

void write_json_report(std::ostream& out, const RunSummary& summary, const Verdict& verdict) {
  const Node shown = Node::of(summary);
  const Json node = describe(shown);
  const auto& peak = summary.peak;
  Json report = describe_attempt(shown.last);
  report.update(
      {{"ending", shown.explanation ? describe_ending(*shown.explanation, summary.clues) : Json()},
       {"peak_phase", peak ? or_null(peak->place.phase) : Json()},
       {"peak_epoch", peak && peak->place.epoch > 0 ? Json(peak->place.epoch) : Json()},
       {"limit_bytes", node["limit_bytes"]},
       {"limit_source", node["limit_source"]},
       {"gpu_peak_bytes", or_null(summary.gpu_peak)},
       {"swap_peak_bytes", or_null(summary.swap_peak)},
       {"file_peak_bytes", or_null(summary.file_peak)},
       {"command", summary.header.command},
       {"versions", summary.versions},
       {"settings", summary.header.settings},
       {"notices", summary.notices}});
  report.update(describe_actions(summary));
  report["versions"]["lowtide"] = summary.header.lowtide;

  out << "{\"format\": " << report_format;
  for (const auto& [key, value] : report.items()) out << ",\n \"" << key << "\": " << dump(value);
  write_rows(out, "nodes", verdict.nodes.empty() ? std::vector{shown} : verdict.nodes);
  write_rows(out, "ranks", verdict.ranks);
  write_rows(out, "findings", verdict.findings);
  write_rows(out, "epochs", summary.epochs());
  write_rows(out, "processes", std::views::values(summary.processes));
  out << "}\n";
}

}  // namespace lowtide
