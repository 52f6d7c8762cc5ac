#include "report/live/live_view.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <ranges>
#include <utility>

#include "base/shell.h"
#include "base/text.h"
#include "report/document/prose.h"
#include "report/findings/answer.h"
#include "report/findings/phrases.h"
#include "report/messages.h"
#include "report/render/render.h"

namespace lowtide::live {
namespace {

/// How full the job's RAM or its GPUs are.
struct Gauge {
  std::string_view name;
  Bytes used = 0;
  std::optional<Bytes> limit;
  Outlook::Rise rise;

  [[nodiscard]] std::string amount() const {
    return format_size(used) + (limit ? " of " + format_size(*limit) : "");
  }
};

struct PhasePeaks {
  std::optional<Bytes> ram;
  std::optional<Bytes> gpu;
};

/// "node-b: ", or nothing in a run on one node.
std::string prefix_of(const FollowedNode& node, const FollowedRun& run) {
  if (run.nodes().size() == 1) return {};
  return (node.name.empty() ? "first node" : node.name) + ": ";
}

std::vector<Gauge> gauges_of(const FollowedNode& node) {
  const RunSummary& summary = node.history.summary;
  const auto& sample = summary.last_sample;
  if (!sample || node.has_ended() || summary.ending.outcome != Outcome::lost) return {};
  const auto limit = summary.limit ? std::optional(summary.limit->bytes) : std::nullopt;
  std::vector<Gauge> gauges{{"RAM", sample->usage.total(), limit, node.outlook.ram}};
  if (sample->gpu)
    gauges.push_back({"GPU", *sample->gpu, summary.gpu_capacity(), node.outlook.gpu});
  return gauges;
}

/// "Running for 2 min 14 s, in epoch 3, 1,200 steps"
std::string progress_of(const FollowedNode& node) {
  const RunSummary& summary = node.history.summary;
  if (summary.ending.outcome != Outcome::lost || node.has_ended()) {
    return brief_outcome(summary.ending) + " after " + format_duration(summary.duration());
  }
  if (!summary.last_sample) return "Waiting for the first reading";
  auto text = "Running for " + format_duration(summary.duration());
  if (const auto restarts = summary.header.restarts)
    text += fmt::format(" since restart {}", *restarts);
  const Place place = reworded(summary.last_sample->place, summary.wording());
  if (place != Place{}) text += ", " + format_place(place);
  if (summary.trains()) text += ", " + format_count(summary.steps.value_or(0), "step");
  if (const auto silence = node.silence()) {
    text += " (no new reading for " + format_duration(std::round(*silence)) + ')';
  }
  return text;
}

/// Empty unless a finding says that this memory grows.
std::string forecast_of(const Gauge& gauge, Seconds now) {
  const auto left = gauge.rise.time_left(now);
  if (!gauge.rise.bytes_per_second && !left) return {};
  auto text = fmt::format("{} grows", gauge.name);
  if (const auto rate = gauge.rise.bytes_per_second) text += " by " + format_size(*rate) + "/s";
  return text + (left ? ": " + format_duration(*left) + " left to the limit." : ".");
}

std::string status_line(const FollowedNode& node) {
  std::string amounts;
  std::string forecasts;
  for (const Gauge& gauge : gauges_of(node)) {
    amounts += fmt::format("{}{} {}", amounts.empty() ? ": " : ", ", gauge.name, gauge.amount());
    const auto forecast = forecast_of(gauge, node.history.summary.duration());
    if (!forecast.empty()) forecasts += ' ' + forecast;
  }
  return progress_of(node) + amounts + '.' + forecasts;
}

std::string draw_gauge(const Gauge& gauge, std::size_t columns) {
  constexpr std::size_t text_width = 28;  // all but the inside of the bar
  if (gauge.limit <= 0 || columns < text_width + 8) {
    return fmt::format("{} {}", gauge.name, gauge.amount());
  }
  const auto width = static_cast<double>(std::min<std::size_t>(columns - text_width, 50));
  const double share =
      static_cast<double>(gauge.used) / static_cast<double>(gauge.limit.value_or(1));
  std::string bar(static_cast<std::size_t>(std::ceil(std::clamp(share, 0.0, 1.0) * width)), '#');
  bar.resize(static_cast<std::size_t>(width), '.');
  return fmt::format("{} [{}] {}", gauge.name, bar, gauge.amount());
}

/// Raises `peaks` to this node's. On a GPU, torch's own peaks are exact, while the driver's count
/// misses what happens between two readings.
void add_peaks(std::map<std::string, PhasePeaks>& peaks, const FollowedNode& node) {
  const RunSummary& summary = node.history.summary;
  const bool has_phases = node.ram_peaks.size() > node.ram_peaks.count("");
  const char* elsewhere = has_phases ? "other" : "whole run";
  const auto row = [&](const std::string& phase) -> PhasePeaks& {
    const auto shown = reworded({phase}, summary.wording()).phase.value_or("");
    return peaks[shown.empty() || shown == "set-up" ? elsewhere : shown];
  };
  for (const auto& [phase, bytes] : node.ram_peaks)
    row(phase).ram = max_known(row(phase).ram, bytes);
  std::map<std::string, Bytes> reserved;
  for (const GpuPeak& peak : summary.gpu.phase_peaks()) {
    reserved[peak.phase.value_or("")] += std::min(peak.reserved, max_bytes);
  }
  for (const auto& [phase, bytes] : reserved.empty() ? node.gpu_peaks : reserved) {
    row(phase).gpu = max_known(row(phase).gpu, bytes);
  }
}

std::string size_or_dash(std::optional<Bytes> size) {
  return size ? format_size(*size) : "-";
}

void add_peak_table(std::vector<std::string>& lines, const FollowedRun& run, std::size_t columns) {
  std::map<std::string, PhasePeaks> peaks;
  for (const FollowedNode& node : run.nodes()) add_peaks(peaks, node);
  if (peaks.empty()) return;
  const bool has_gpu =
      std::ranges::any_of(peaks, [](const auto& entry) { return entry.second.gpu.has_value(); });
  const std::size_t name_width = std::clamp<std::size_t>(columns, 28, 38) - 20;
  const auto add = [&](std::string_view phase, std::string_view ram, std::string_view gpu) {
    lines.push_back(fmt::format("{:<{}}{:>10}", excerpt(phase, name_width), name_width, ram) +
                    (has_gpu ? fmt::format("{:>10}", gpu) : ""));
  };
  add("Peak in", "RAM", "GPU");
  for (const auto& [phase, peak] : peaks)
    add(phase, size_or_dash(peak.ram), size_or_dash(peak.gpu));
}

std::string peak_line(const FollowedNode& node) {
  std::map<std::string, PhasePeaks> peaks;
  add_peaks(peaks, node);
  std::vector<std::string> parts;
  parts.reserve(peaks.size());
  for (const auto& [phase, peak] : peaks) {
    parts.push_back(fmt::format("{} {}{}", phase, size_or_dash(peak.ram),
                                peak.gpu ? " (GPU " + format_size(*peak.gpu) + ')' : ""));
  }
  return fmt::format("Peaks: {}.", fmt::join(parts, ", "));
}

void add_wrapped(std::vector<std::string>& lines, const std::string& text, std::size_t columns) {
  const auto wrapped = wrap_text(text, "", columns);
  for (const auto line : split(wrapped, "\n")) lines.emplace_back(line);
}

void add_single_node(std::vector<std::string>& lines, const FollowedNode& node,
                     std::size_t columns) {
  add_wrapped(lines, progress_of(node), columns);
  const auto gauges = gauges_of(node);
  for (const Gauge& gauge : gauges) lines.push_back(draw_gauge(gauge, columns));
  for (const Gauge& gauge : gauges) {
    add_wrapped(lines, forecast_of(gauge, node.history.summary.duration()), columns);
  }
}

/// The nodes that are nearest their limits come first.
void add_nodes(std::vector<std::string>& lines, const FollowedRun& run, std::size_t columns) {
  constexpr std::size_t max_nodes_shown = 6;
  std::multimap<double, const FollowedNode*, std::greater<>> by_fullness;
  for (const FollowedNode& node : run.nodes()) {
    double fullness = 0;
    for (const Gauge& gauge : gauges_of(node)) {
      const auto limit = static_cast<double>(std::max<Bytes>(gauge.limit.value_or(max_bytes), 1));
      fullness = std::max(fullness, static_cast<double>(gauge.used) / limit);
    }
    by_fullness.emplace(run.nodes().size() > max_nodes_shown ? fullness : 0, &node);
  }
  for (const auto& [fullness, node] : by_fullness | std::views::take(max_nodes_shown)) {
    add_wrapped(lines, prefix_of(*node, run) + status_line(*node), columns);
  }
  if (const auto hidden = std::ssize(by_fullness) - std::ptrdiff_t{max_nodes_shown}; hidden > 0) {
    lines.push_back(format_count(hidden, "more node") + ", further from the limit");
  }
}

/// As the report begins.
std::string describe_finding(const Finding& finding, const FollowedNode& node) {
  Answer answer = answer_of(finding);
  if (!node.name.empty()) answer.scope += ", on " + node.name;
  return render_text({.blocks = {std::move(answer)}});
}

}  // namespace

std::string status_block(const FollowedRun& run, std::size_t columns, std::size_t rows) {
  const FollowedNode& first = run.nodes().front();
  const Header& header = first.history.summary.header;
  std::vector<std::string> lines;
  if (!header.command.empty()) lines.push_back("$ " + shell_join(header.command, header.os));
  if (run.nodes().size() == 1) {
    add_single_node(lines, first, columns);
  } else {
    add_nodes(lines, run, columns);
  }
  add_peak_table(lines, run, columns);

  std::string block;
  for (const auto& line : lines | std::views::take(rows)) {
    // No character takes more columns than bytes.
    block += (columns > 3 ? excerpt(line, columns) : "") + '\n';
  }
  return block;
}

std::string Narrator::new_events(const FollowedRun& run) {
  std::string text;
  for (const FollowedNode& node : run.nodes()) {
    const RunSummary& summary = node.history.summary;
    const auto prefix = prefix_of(node, run);
    const auto say = [&](const std::string& line) { text += wrap_text(prefix + line); };
    Said& said = said_[node.name];
    if (const auto restarts = summary.earlier_attempts.size(); restarts > said.restarts) {
      said = {.restarts = restarts};
      say(fmt::format("The job was rescued, and has been restarted (restart {}).", restarts));
    }
    for (const Finding& finding : node.outlook.findings) {
      if (findings_.add(finding)) text += describe_finding(finding, node);
    }
    if (const auto& alarm = summary.actions.alarm; alarm && !said.alarm) {
      say("lowtide is " + messages::job_event(*alarm));
      said.alarm = true;
    }
    const bool is_lost =
        node.has_ended() && summary.last_sample && summary.ending.outcome == Outcome::lost;
    if (is_lost && !std::exchange(said.loss, true))
      say("The watcher has gone, and recorded no end.");
  }
  return text;
}

std::string Narrator::new_status_lines(const FollowedRun& run) {
  std::string text;
  for (const FollowedNode& node : run.nodes()) {
    const Seconds now = node.history.summary.duration();
    Said& said = said_[node.name];
    if (gauges_of(node).empty() || now < said.next_status) continue;
    said.next_status = now + std::clamp(now / 10, 1.0, 60.0);
    const auto prefix = prefix_of(node, run);
    text += printable(prefix + status_line(node)) + '\n';
    const auto peaks = peak_line(node);
    if (std::exchange(said.peaks, peaks) != peaks) text += "  " + printable(prefix + peaks) + '\n';
  }
  return text;
}

}  // namespace lowtide::live
