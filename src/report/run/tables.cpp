#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <functional>
#include <numeric>
#include <ranges>
#include <span>
#include <utility>

#include "monitor/recording/codec.h"
#include "report/findings/phrases.h"
#include "report/run/run_report.h"

namespace lowtide {
namespace {

/// Builds a table with a row for each item, a column at a time.
template <typename Item>
struct TableBuilder {
  void add(const char* title, const std::function<std::string(const Item&)>& cell,
           TextStyle style = TextStyle::number) {
    auto& column = table.columns.emplace_back(Table::Column{title, style});
    for (const Item& item : items) column.cells.push_back(cell(item));
  }

  /// A column in MiB. It is left out unless some row reaches `min_shown`.
  void add_size(std::string_view title,
                const std::function<std::optional<Bytes>(const Item&)>& size, Bytes min_shown = 0) {
    Table::Column column{std::string(title)};
    bool is_shown = false;
    for (const Item& item : items) {
      const auto bytes = size(item);
      is_shown = is_shown || bytes.value_or(0) >= min_shown;
      column.cells.push_back(bytes ? std::to_string(std::llround(static_cast<double>(*bytes) / MiB))
                                   : "-");
    }
    if (is_shown) table.columns.push_back(std::move(column));
  }

  const std::vector<Item>& items;
  Table table;
};

/// Evenly spaced items, including the first and the last.
template <typename Item>
std::vector<Item> evenly_spaced(std::span<const Item> items, std::size_t max_count) {
  if (items.size() <= max_count) return {items.begin(), items.end()};
  std::vector<Item> kept;
  kept.reserve(max_count);
  for (std::size_t at = 0; at < max_count; ++at) {
    kept.push_back(items[at * (items.size() - 1) / (max_count - 1)]);
  }
  return kept;
}

/// The indices, in order, of at most `max_count` of `count` items. Notable items are kept first.
/// A single item needs no table, so it gives none.
std::vector<std::size_t> select_rows(std::size_t count, std::size_t max_count,
                                     const std::function<bool(std::size_t)>& is_notable) {
  std::vector<std::size_t> indices(count > 1 ? count : 0);
  std::iota(indices.begin(), indices.end(), 0);
  std::ranges::sort(indices, {}, [&](std::size_t at) { return std::pair(!is_notable(at), at); });
  indices.resize(std::min(indices.size(), max_count));
  std::ranges::sort(indices);
  return indices;
}

/// ", for 50 of 200", or empty if all are shown.
std::string rows_shown(std::size_t shown, std::int64_t all) {
  return std::cmp_less(shown, all) ? fmt::format(", for {} of {}", shown, all) : "";
}

std::string number_or_dash(const std::optional<std::int64_t>& number) {
  return number ? std::to_string(*number) : "-";
}

std::string epoch_caption(const RunSummary& summary, const std::vector<CompactSample>& rows) {
  auto caption =
      "MiB at the end of each epoch" + rows_shown(rows.size(), summary.count_of("epoch"));
  if (!std::ranges::all_of(rows, &CompactSample::is_epoch_end)) caption += " (* as last seen)";
  if (std::ranges::any_of(rows, &CompactSample::estimated)) caption += " (~ estimated)";
  return caption;
}

/// "1:02:03.45": precise enough to be matched with the job's own log.
std::string clock_time(Seconds time) {
  const auto hundredths = static_cast<std::int64_t>(std::clamp(time * 100, 0.0, 1e17));
  const auto seconds = hundredths / 100;
  return fmt::format("{}:{:02}:{:02}.{:02}", seconds / 3600, seconds / 60 % 60, seconds % 60,
                     hundredths % 100);
}

std::optional<Bytes> total_of(const std::optional<MemorySplit>& split) {
  return split ? std::optional(split->total()) : std::nullopt;
}

/// The ranks on a node: "2-3".
std::string rank_range(const Diagnosis& diagnosis, std::size_t node) {
  std::vector<std::int64_t> numbers;
  for (const Rank& rank : diagnosis.ranks) {
    if (rank.node == node) numbers.push_back(rank.number);
  }
  if (numbers.empty()) return "-";
  if (numbers.size() == 1) return std::to_string(numbers.front());
  return fmt::format("{}-{}", numbers.front(), numbers.back());
}

}  // namespace

Table memory_table(const RunSummary& summary, std::size_t max_rows) {
  const bool by_epoch = !summary.epochs().empty();
  const auto rows = by_epoch ? evenly_spaced(summary.epochs(), max_rows)
                             : evenly_spaced<CompactSample>(summary.by_time.samples(), max_rows);
  TableBuilder<CompactSample> out{rows};
  if (by_epoch) {
    out.table = {"Epochs", epoch_caption(summary, rows)};
    out.add("epoch", [](const CompactSample& row) {
      return fmt::format("{}{}{}", row.is_epoch_end ? "" : "*", row.estimated ? "~" : "",
                         row.epoch);
    });
  } else {
    out.table = {"Readings", "MiB over time"};
    out.add("time", [](const CompactSample& row) { return format_duration(row.time); });
  }
  out.add_size(role_name(Role::trainer, summary.wording()),
               [](const CompactSample& row) { return row.usage.trainer; });
  out.add_size("workers", [](const CompactSample& row) { return row.usage.workers; });
  out.add_size("other", [](const CompactSample& row) { return row.usage.other; }, MiB);
  out.add_size("shared", [](const CompactSample& row) { return row.usage.shared; });
  out.add_size("total", [](const CompactSample& row) { return row.usage.total(); });
  out.add_size("peak", &CompactSample::peak);
  out.add_size("swap", &CompactSample::swap, MiB);
  out.add_size("file cache", &CompactSample::page_cache);
  out.add_size("GPU", &CompactSample::gpu);
  out.add_size("sum RSS", &CompactSample::rss);
  out.add_size("PSS", &CompactSample::pss);
  return std::move(out.table);
}

Table last_seconds_table(const RunSummary& summary, std::size_t max_rows) {
  std::vector<Sample> samples;
  if (summary.ending.outcome == Outcome::lost) {
    samples = evenly_spaced<Sample>(summary.ending_records.last_seconds(), max_rows);
  }
  TableBuilder<Sample> out{
      samples,
      {"The last seconds", "MiB in the last seconds, and the time spent waiting for memory"}};
  out.add("time", [](const Sample& sample) { return clock_time(sample.time); });
  out.add_size("total", [](const Sample& sample) { return sample.usage.total(); });
  out.add_size("room", room_at);
  out.add_size("swap", &Sample::swap, MiB);
  out.add_size("commit", &Sample::commit, MiB);
  out.add_size("file cache", &Sample::page_cache);
  out.add_size("/dev/shm", &Sample::dev_shm, MiB);
  out.add_size("GPU", &Sample::gpu, MiB);
  out.add("waiting", [](const Sample& sample) {
    return sample.pressure_full ? fmt::format("{:.0f}%", *sample.pressure_full) : "-";
  });
  return std::move(out.table);
}

Table validation_table(const RunSummary& summary, std::size_t max_rows) {
  using Pass = Timeline::Validation;
  const Wording wording = summary.wording();
  const auto passes = evenly_spaced<Pass>(summary.timeline.validations(), max_rows);
  const auto caption =
      "When each began and ended, from the start of the run, and the total in MiB" +
      rows_shown(passes.size(), summary.count_of("validation"));
  TableBuilder<Pass> out{passes,
                         {wording.has_validations ? "Validations" : "Loader passes", caption}};
  if (wording.has_epochs) {
    out.add("epoch", [](const Pass& pass) { return std::to_string(pass.epoch); });
  }
  out.add("began", [](const Pass& pass) { return clock_time(pass.from); });
  out.add("ended", [](const Pass& pass) { return clock_time(pass.to); });
  out.add_size("before", &Pass::before);
  out.add_size("peak", &Pass::peak);
  out.add_size("after", &Pass::after);
  out.add_size("sum RSS after", &Pass::rss);
  out.add_size("PSS after", &Pass::pss);
  return std::move(out.table);
}

Table inventory_table(const RunSummary& summary, std::size_t max_rows) {
  auto [time, items] = summary.inventory.value_or(Inventory{});
  items.resize(std::min(items.size(), max_rows));
  TableBuilder<InventoryItem> out{
      items, {"Largest variables", "MiB in each variable, at " + format_duration(time)}};
  out.add("variable", [](const InventoryItem& item) { return item.holder; }, TextStyle::code);
  out.add("device", [](const InventoryItem& item) { return item.device; }, TextStyle::plain);
  out.add_size("size", &InventoryItem::bytes);
  out.add(
      "line", [](const InventoryItem& item) { return item.line.value_or("-"); }, TextStyle::code);
  return std::move(out.table);
}

Table process_table(const RunSummary& summary, std::size_t max_rows) {
  using Row = const ProcessSample*;
  std::vector<Row> processes;
  for (const auto& process : std::views::values(summary.processes)) processes.push_back(&process);
  std::ranges::sort(processes, {}, [](Row process) {
    return std::tuple(process->role != Role::trainer, -process->rss.total(), process->pid);
  });
  processes.resize(std::min(processes.size(), max_rows));
  const bool has_ranks =
      std::ranges::any_of(processes, [](Row one) { return one->rank.has_value(); });
  if (has_ranks) {
    std::ranges::sort(processes, {}, [](Row process) {
      return std::tuple(!process->rank, process->rank, process->role != Role::trainer,
                        process->pid);
    });
  }
  const auto caption =
      "MiB when each was last read" + rows_shown(processes.size(), std::ssize(summary.processes));

  TableBuilder<Row> out{processes, {"Processes", caption}};
  out.add("pid", [](Row process) { return std::to_string(process->pid); });
  out.add("parent", [](Row process) { return std::to_string(process->parent); });
  out.add("name", &ProcessSample::name, TextStyle::code);
  out.add("role",
          [&](Row process) { return std::string(role_name(process->role, summary.wording())); });
  if (has_ranks) out.add("rank", [](Row process) { return number_or_dash(process->rank); });
  out.add("read at", [](Row process) { return format_duration(process->time); });
  out.add_size("RSS", [](Row process) { return process->rss.total(); });
  out.add_size("anonymous", [](Row process) { return process->rss.anonymous; });
  out.add_size("shared", [](Row process) { return process->rss.shared; });
  out.add_size("PSS", [](Row process) { return total_of(process->pss); });
  out.add_size("USS", [](Row process) { return total_of(process->uss); });
  out.add_size("peak RSS", &ProcessSample::high_water);
  out.add_size("swap", &ProcessSample::swap, MiB);
  out.add_size("GPU", &ProcessSample::gpu, MiB);
  out.add("descriptors", [](Row process) { return number_or_dash(process->descriptors); });
  return std::move(out.table);
}

Table rank_table(const Diagnosis& diagnosis, const Wording& wording, std::size_t max_rows) {
  std::vector<Rank> ranks;
  const auto differs = [&](std::size_t at) { return diagnosis.ranks[at].difference.has_value(); };
  for (const auto at : select_rows(diagnosis.ranks.size(), max_rows, differs)) {
    ranks.push_back(diagnosis.ranks[at]);
  }
  auto caption =
      "MiB of each rank, late in the run" + rows_shown(ranks.size(), std::ssize(diagnosis.ranks));
  if (std::ranges::any_of(ranks, [](const Rank& rank) { return rank.difference.has_value(); })) {
    caption += " (! differs)";
  }
  TableBuilder<Rank> out{ranks, {"Ranks", caption}};
  out.add("rank", [](const Rank& rank) {
    return fmt::format("{}{}", rank.difference ? "!" : "", rank.number);
  });
  if (!diagnosis.nodes.empty()) {
    out.add("node", [](const Rank& rank) { return std::to_string(rank.node); });
  }
  out.add_size(role_name(Role::trainer, wording),
               [](const Rank& rank) { return rank.level.usage.trainer; });
  out.add("worker count", [](const Rank& rank) { return std::to_string(rank.level.worker_count); });
  out.add_size("workers", [](const Rank& rank) { return rank.level.usage.workers; });
  out.add_size("shared", [](const Rank& rank) { return rank.level.usage.shared; });
  out.add_size("total", [](const Rank& rank) { return rank.level.usage.total(); });
  out.add_size("rise", &Rank::rise, -max_bytes);  // shown even if every rank shrank
  out.add_size("GPU", [](const Rank& rank) { return rank.level.gpu; }, MiB);
  return std::move(out.table);
}

Table node_table(const Diagnosis& diagnosis, std::size_t max_rows, bool with_paths) {
  const auto& nodes = diagnosis.nodes;
  const auto indices = select_rows(nodes.size(), max_rows, [&](std::size_t at) {
    return nodes[at].is_shown || nodes[at].explanation;
  });
  TableBuilder<std::size_t> out{
      indices, {"Nodes", "MiB on each node" + rows_shown(indices.size(), std::ssize(nodes))}};
  out.add("node", [](std::size_t at) { return std::to_string(at); });
  out.add("ranks", [&](std::size_t at) { return rank_range(diagnosis, at); });
  out.add_size("peak", [&](std::size_t at) { return nodes[at].last_attempt.peak; });
  out.add_size("limit", [&](std::size_t at) {
    const auto& limit = nodes[at].limit;
    return limit ? std::optional(limit->bytes) : std::nullopt;
  });
  out.add(
      "outcome", [&](std::size_t at) { return brief_outcome(nodes[at].last_attempt.ending); },
      TextStyle::plain);
  if (with_paths) {
    out.add("recording", [&](std::size_t at) { return nodes[at].recording; }, TextStyle::code);
  }
  return std::move(out.table);
}

}  // namespace lowtide
