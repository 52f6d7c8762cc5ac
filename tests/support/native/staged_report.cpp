// Reports on a real recording with findings of every shape, which no single job would yield.
//
//   staged_report RECORDING text|markdown|html problems|notes|drift HOLDER [COPIES]

#include <fmt/format.h>

#include <iostream>

#include "monitor/recording/reader.h"
#include "report/html.h"
#include "report/markdown.h"
#include "report/text.h"

namespace lowtide {
namespace {

std::vector<Finding> problems(const RunSummary& summary, const std::string& holder) {
  const Seconds end = summary.duration();
  const Peak peak = summary.peak.value_or(Peak{});
  return {{.cause = "retained-graph",
           .severity = Severity::problem,
           .confidence = Confidence::confirmed,
           .bytes = peak.bytes / 3,
           .bytes_per_second = static_cast<Bytes>(static_cast<double>(peak.bytes) / 3 / end),
           .time_to_limit = 5 * end,
           .holder = holder,
           .from = end / 2,
           .to = end,
           .summary = fmt::format("The trainer grows, since `{}` keeps losses.", holder),
           .evidence = {fmt::format("Unquoted, it is {} too.", holder), "It has 4,812 items."},
           .remedy = "Append `loss.item()`."},
          {.cause = "save-spike",
           .severity = Severity::problem,
           .bytes = peak.bytes / 4,
           .rank = 1,
           .from = peak.time,
           .to = peak.time,
           .summary = "Saving copies the model.",
           .evidence = {"The peak starts before the save."},
           .remedy = "Use `lowtide.save`."}};
}

Finding note(const RunSummary& summary) {
  return {.cause = "idle-weights",
          .bytes = 300 * MiB,
          .on_gpu = summary.gpu_peak.has_value(),
          .to = summary.duration(),
          .summary = "A text encoder is never called.",
          .evidence = {"It had no forward."},
          .remedy = "Delete it."};
}

void report(const std::vector<std::string>& words) {
  RunSummary summary(1024);
  read_recording(words.at(1), [&](const Record& record) { summary.add(record); });
  Verdict verdict{.window = Window::of(summary)};
  const int copies = words.size() > 5 ? std::stoi(words[5]) : 1;
  for (int copy = 0; copy < copies && words.at(3) == "problems"; ++copy) {
    for (const auto& finding : problems(summary, words.at(4))) verdict.findings.push_back(finding);
  }
  verdict.findings.push_back(note(summary));
  if (words.at(3) == "drift") verdict.findings.back().bytes_per_epoch = MiB;

  if (words.at(2) == "html") {
    write_html_report([](std::string_view text) { std::cout << text; }, summary, verdict);
  } else {
    std::cout << (words.at(2) == "text" ? text_report : markdown_report)(summary, verdict);
  }
}

}  // namespace
}  // namespace lowtide

int main(int argc, char** argv) {  // NOLINT(*-exception-escape,*-const-correctness)
  lowtide::report({argv, argv + argc});
}
