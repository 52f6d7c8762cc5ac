#pragma once

#include <array>
#include <string_view>

#include "monitor/recording/records.h"
#include "monitor/recording/schema/census.h"
#include "monitor/recording/schema/clues.h"
#include "monitor/recording/schema/common.h"
#include "monitor/recording/schema/copies.h"
#include "monitor/recording/schema/endings.h"
#include "monitor/recording/schema/gpu.h"
#include "monitor/recording/schema/inputs.h"
#include "monitor/recording/schema/notebooks.h"
#include "monitor/recording/schema/probe.h"
#include "monitor/recording/schema/rescue.h"
#include "monitor/recording/schema/simulation.h"

/// The JSON names of the records and their fields; schema/ has those of the structs in records/.
/// `fields(record, visit)` serves both encoding and decoding, so the two cannot drift apart.
namespace lowtide::schema {

/// In the order of Record's alternatives. A stored name outlives the struct's: "lookout" is
/// OomSources, and "inquest" is ExitConditions.
inline constexpr auto record_types = std::to_array<std::string_view>(
    {"header", "versions", "limit", "notice", "sample", "process", "gpu", "probe", "end", "census",
     "alarm", "lookout", "oom", "inquest", "gpu_account", "source", "height", "gpu_residence"});
static_assert(record_types.size() == std::variant_size_v<Record>);

void fields(Is<MemorySplit> auto& split, auto visit) {
  visit("anonymous", split.anonymous);
  visit("shared", split.shared);
  visit("file", split.file);
}

void fields(Is<Header> auto& header, auto visit) {
  visit("format", header.format);
  visit("lowtide", header.lowtide);
  visit("started", header.started);
  visit("attached", header.attached);
  visit("notebook", header.notebook);
  visit("probe", header.probe);
  visit("fix", header.fix);
  visit("watch_inputs", header.watch_inputs);
  visit("restarts", header.restarts);
  visit("folder", header.folder);
  visit("pid", header.pid);
  visit("command", header.command);
  visit("settings", header.settings);
  visit("system", header.system);
  visit("cpus", header.cpus);
  visit("memory", header.memory);
  visit("swap", header.swap);
  visit("dev_shm", header.dev_shm);
  visit("os", header.os);
}

void fields(Is<Versions> auto& record, auto visit) {
  visit("time", record.time);
  visit("versions", record.versions);
}

void fields(Is<MemoryLimit> auto& limit, auto visit) {
  visit("time", limit.time);
  visit("bytes", limit.bytes);
  visit("source", limit.source);
}

void fields(Is<Notice> auto& notice, auto visit) {
  visit("time", notice.time);
  visit("text", notice.text);
}

void fields(Is<SourceLine> auto& line, auto visit) {
  visit("location", line.location);
  visit("text", line.text);
}

void fields(Is<RankUsage> auto& usage, auto visit) {
  visit("rank", usage.rank);
  visit("trainer", usage.trainer);
  visit("workers", usage.workers);
  visit("shared", usage.shared);
  visit("forks", usage.worker_count);
  visit("gpu", usage.gpu);
  visit("gpu_used", usage.gpu_allocated);
}

void fields(Is<Sample> auto& sample, auto visit) {
  visit("time", sample.time);
  fields(sample.place, visit);
  visit("ended", sample.ended);
  visit("steps", sample.steps);
  visit("counts", sample.counts);
  visit("trainer", sample.usage.trainer);
  visit("workers", sample.usage.workers);
  visit("other", sample.usage.other);
  visit("shared", sample.usage.shared);
  visit("estimated", sample.estimated);
  visit("peak", sample.peak);
  visit("peak_place", sample.peak_place);
  visit("rss", sample.rss);
  visit("pss", sample.pss);
  visit("file", sample.file);
  visit("swap", sample.swap);
  visit("heap_used", sample.heap_used);
  visit("heap_free", sample.heap_free);
  visit("gpu", sample.gpu);
  visit("gpu_peak", sample.gpu_peak);
  visit("gpu_used", sample.gpu_allocated);
  visit("allocator_peak", sample.allocator_peak);
  visit("forks", sample.worker_count);
  visit("copied", sample.copied);
  visit("fds", sample.descriptors);
  visit("ranks", sample.ranks);
  visit("available", sample.available);
  visit("headroom", sample.headroom);
  visit("cache", sample.page_cache);
  visit("dev_shm", sample.dev_shm);
  visit("psi_some", sample.pressure_some);
  visit("psi_full", sample.pressure_full);
  visit("commit", sample.commit);
}

void fields(Is<ProcessSample> auto& process, auto visit) {
  visit("time", process.time);
  visit("pid", process.pid);
  visit("parent", process.parent);
  visit("name", process.name);
  visit("role", process.role);
  visit("rank", process.rank);
  visit("gone", process.gone);
  visit("rss", process.rss);
  visit("pss", process.pss);
  visit("uss", process.uss);
  visit("high_water", process.high_water);
  visit("swap", process.swap);
  visit("descriptors", process.descriptors);
  visit("gpu", process.gpu);
  visit("io", process.transferred);
  visit("storage_io", process.stored);
}

void fields(Is<GpuSample> auto& gpu, auto visit) {
  visit("time", gpu.time);
  visit("uuid", gpu.uuid);
  visit("name", gpu.name);
  visit("total", gpu.total);
  visit("used", gpu.used);
  visit("job", gpu.job);
}

}  // namespace lowtide::schema
