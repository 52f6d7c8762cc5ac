#include <fmt/format.h>

#include <utility>

#include "report/document/prose.h"
#include "report/findings/phrases.h"
#include "report/run/run_report.h"

namespace lowtide {
namespace {

/// Escapes "<" too, so that the text cannot close the script element.
std::string script_string(std::string_view text) {
  std::string literal = "\"";
  for (const char letter : excerpt(text, 256)) {
    const bool is_special = letter == '"' || letter == '\\' || letter == '<';
    literal += is_special ? fmt::format("\\u{:04x}", int{letter}) : std::string(1, letter);
  }
  return literal + '"';
}

template <typename Number>
std::string script_number(const std::optional<Number>& number) {
  return number ? fmt::to_string(*number) : "null";
}

std::string kibibytes(std::optional<Bytes> size) {
  return size ? fmt::to_string(*size / KiB) : "null";
}

std::string script_point(const Timeline::Point& point, bool has_epochs) {
  const Usage& usage = point.usage;
  std::string text = fmt::format("[{:.3f},{},{},{},{:d}", point.time, has_epochs ? point.epoch : 0,
                                 point.phases, point.peak_phase, point.merged);
  for (const auto size : std::initializer_list<std::optional<Bytes>>{
           usage.trainer, usage.workers, usage.other, usage.shared, point.peak, point.swap,
           point.page_cache, point.gpu, point.gpu_peak}) {
    text += ',' + kibibytes(size);
  }
  return text + ']';
}

std::string script_finding(const Finding& finding) {
  // JSON has no infinity, which is the time left if the limit is never reached.
  const auto time_left = finding.time_to_limit < 1e15 ? finding.time_to_limit : std::nullopt;
  return fmt::format(
      R"({{"cause":{},"severity":"{}","onGpu":{},"from":{},"to":{},"rate":{},"timeLeft":{},"offChart":{}}})",
      script_string(name_of(finding.cause)), name_of(finding.severity), finding.on_gpu,
      finding.from, finding.to, script_number(finding.bytes_per_second), script_number(time_left),
      finding.attempt || finding.is_from_other_node);
}

template <typename Items, typename Formatter>
void write_array(const TextSink& write, const char* name, const Items& items, Formatter format) {
  write(fmt::format(",\n\"{}\":[", name));
  const char* separator = "";
  for (const auto& item : items) write(std::exchange(separator, ",\n") + format(item));
  write("]");
}

}  // namespace

void write_chart_data(const TextSink& write, const RunSummary& summary,
                      const Diagnosis& diagnosis) {
  write(fmt::format(R"({{"duration":{},"limit":{},"gpuLimit":{})", summary.duration(),
                    summary.limit ? fmt::to_string(summary.limit->bytes) : "null",
                    script_number(summary.gpu_capacity())));
  const Wording wording = summary.wording();
  write(fmt::format(R"(,"trainer":"{}")", role_name(Role::trainer, wording)));
  write_array(write, "phases", summary.timeline.phase_names(), [&](const std::string& name) {
    return script_string(reworded({name}, wording).phase.value_or(""));
  });
  write_array(write, "findings", diagnosis.findings, script_finding);
  write_array(write, "points", summary.timeline.points(), [&](const Timeline::Point& point) {
    return script_point(point, wording.has_epochs);
  });
  write("}");
}

}  // namespace lowtide
