#include "report/run_tables.h"

#include <fmt/format.h>

#include <algorithm>
#include <ranges>
#include <span>
#include <utility>

#include "monitor/recording/codec.h"
#include "report/tabulator.h"

namespace lowtide {
namespace {

/// Evenly spaced items, the first and the last among them.
template <typename Item>
std::vector<Item> thinned(std::span<const Item> items, std::size_t most) {
  if (items.size() <= most) return {items.begin(), items.end()};
  std::vector<Item> kept;
  kept.reserve(most);
  for (std::size_t at = 0; at < most; ++at) {
    kept.push_back(items[at * (items.size() - 1) / (most - 1)]);
  }
  return kept;
}

std::string epoch_caption(const RunSummary& summary, const std::vector<Row>& rows) {
  auto caption = "MiB at the end of each epoch" + how_many(rows.size(), summary.count_of("epoch"));
  if (!std::ranges::all_of(rows, &Row::complete)) caption += " (* as last seen)";
  if (std::ranges::any_of(rows, &Row::estimated)) caption += " (~ estimated)";
  return caption;
}

/// Exact enough to be laid beside the job's own log: "1:02:03.45".
std::string clock_time(Seconds time) {
  const auto hundredths = static_cast<std::int64_t>(std::clamp(time * 100, 0.0, 1e17));
  const auto seconds = hundredths / 100;
  return fmt::format("{}:{:02}:{:02}.{:02}", seconds / 3600, seconds / 60 % 60, seconds % 60,
                     hundredths % 100);
}

std::optional<Bytes> total_of(const std::optional<MemorySplit>& split) {
  return split ? std::optional(split->total()) : std::nullopt;
}

}  // namespace

Table memory_table(const RunSummary& summary, std::size_t most_rows) {
  const bool by_epoch = !summary.epochs().empty();
  const auto rows = by_epoch ? thinned(summary.epochs(), most_rows)
                             : thinned<Row>(summary.by_time.rows(), most_rows);
  Tabulator<Row> out{rows};
  if (by_epoch) {
    out.table = {"Epochs", epoch_caption(summary, rows)};
    out.add("epoch", [](const Row& row) {
      return fmt::format("{}{}{}", row.complete ? "" : "*", row.estimated ? "~" : "", row.epoch);
    });
  } else {
    out.table = {"Readings", "MiB over time"};
    out.add("time", [](const Row& row) { return format_duration(row.time); });
  }
  out.add_size("trainer", [](const Row& row) { return row.usage.trainer; });
  out.add_size("workers", [](const Row& row) { return row.usage.workers; });
  out.add_size("other", [](const Row& row) { return row.usage.other; }, MiB);
  out.add_size("shared", [](const Row& row) { return row.usage.shared; });
  out.add_size("total", [](const Row& row) { return row.usage.total(); });
  out.add_size("peak", &Row::peak);
  out.add_size("swap", &Row::swap, MiB);
  out.add_size("file cache", &Row::page_cache);
  out.add_size("GPU", &Row::gpu);
  out.add_size("sum RSS", &Row::rss);
  out.add_size("PSS", &Row::pss);
  return std::move(out.table);
}

Table last_seconds_table(const RunSummary& summary, std::size_t most_rows) {
  std::vector<Sample> samples;
  if (summary.ending.outcome == Outcome::lost) {
    samples = thinned<Sample>(summary.clues.last_seconds(), most_rows);
  }
  Tabulator<Sample> out{
      samples,
      {"The last seconds", "MiB in the last seconds, and the time spent waiting for memory"}};
  out.add("time", [](const Sample& sample) { return clock_time(sample.time); });
  out.add_size("total", [](const Sample& sample) { return sample.usage.total(); });
  out.add_size("room", room_at);
  out.add_size("swap", &Sample::swap, MiB);
  out.add_size("file cache", &Sample::page_cache);
  out.add_size("/dev/shm", &Sample::dev_shm, MiB);
  out.add_size("GPU", &Sample::gpu, MiB);
  out.add("waiting", [](const Sample& sample) {
    return sample.pressure_full ? fmt::format("{:.0f}%", *sample.pressure_full) : "-";
  });
  return std::move(out.table);
}

Table validation_table(const RunSummary& summary, std::size_t most_rows) {
  using Pass = Timeline::Validation;
  const auto passes = thinned<Pass>(summary.timeline.validations(), most_rows);
  const auto caption =
      "When each began and ended, from the start of the run, and the total in MiB" +
      how_many(passes.size(), summary.count_of("validation"));
  Tabulator<Pass> out{passes, {"Validations", caption}};
  out.add("epoch", [](const Pass& pass) { return std::to_string(pass.epoch); });
  out.add("began", [](const Pass& pass) { return clock_time(pass.from); });
  out.add("ended", [](const Pass& pass) { return clock_time(pass.to); });
  out.add_size("before", &Pass::before);
  out.add_size("peak", &Pass::peak);
  out.add_size("after", &Pass::after);
  out.add_size("sum RSS after", &Pass::rss);
  out.add_size("PSS after", &Pass::pss);
  return std::move(out.table);
}

Table process_table(const RunSummary& summary, std::size_t most_rows) {
  using Process = const ProcessSample*;
  std::vector<Process> processes;
  for (const auto& process : std::views::values(summary.processes)) processes.push_back(&process);
  std::ranges::sort(processes, {}, [](Process process) {
    return std::tuple(process->role != Role::trainer, -process->rss.total(), process->pid);
  });
  processes.resize(std::min(processes.size(), most_rows));
  const bool has_ranks =
      std::ranges::any_of(processes, [](Process one) { return one->rank.has_value(); });
  if (has_ranks) {
    std::ranges::sort(processes, {}, [](Process process) {
      return std::tuple(!process->rank, process->rank, process->role != Role::trainer,
                        process->pid);
    });
  }
  const auto caption =
      "MiB when each was last read" + how_many(processes.size(), std::ssize(summary.processes));

  Tabulator<Process> out{processes, {"Processes", caption}};
  out.add("pid", [](Process process) { return std::to_string(process->pid); });
  out.add("parent", [](Process process) { return std::to_string(process->parent); });
  out.add("name", &ProcessSample::name, Table::Kind::name);
  out.add("role", [](Process process) { return std::string(name_of(process->role)); });
  if (has_ranks) out.add("rank", [](Process process) { return number_or_dash(process->rank); });
  out.add("read at", [](Process process) { return format_duration(process->time); });
  out.add_size("RSS", [](Process process) { return process->rss.total(); });
  out.add_size("anonymous", [](Process process) { return process->rss.anonymous; });
  out.add_size("shared", [](Process process) { return process->rss.shared; });
  out.add_size("PSS", [](Process process) { return total_of(process->pss); });
  out.add_size("USS", [](Process process) { return total_of(process->uss); });
  out.add_size("peak RSS", &ProcessSample::high_water);
  out.add_size("swap", &ProcessSample::swap, MiB);
  out.add_size("GPU", &ProcessSample::gpu, MiB);
  out.add("descriptors", [](Process process) { return number_or_dash(process->descriptors); });
  return std::move(out.table);
}

}  // namespace lowtide
