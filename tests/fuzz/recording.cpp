#include <array>
#include <random>
#include <sstream>

#include "monitor/diagnose/cluster.h"
#include "monitor/recording/reader.h"
#include "report/html.h"
#include "report/json.h"
#include "report/markdown.h"
#include "report/text.h"
#include "target.h"

namespace {

/// Most changes to a byte spoil their line, which then never reaches the diagnosis. These do not.
void change_a_number(std::string& text, std::minstd_rand& random) {
  constexpr std::array numbers{
      "0", "1", "2", "0.001", "1e-300", "1000", "2147483647", "30000000000", "72057594037927936"};
  const auto start = text.find(':', random() % text.size());
  const auto end = text.find_first_not_of(":0123456789.e-", start);
  if (end == std::string::npos || end == start + 1) return;
  text.replace(start + 1, end - start - 1, numbers.at(random() % numbers.size()));
}

void move_a_line(std::string& text, std::minstd_rand& random) {
  const auto any_line = [&] { return text.rfind('\n', random() % (text.size() + 1)) + 1; };
  const auto start = any_line();
  const auto line = text.substr(start, text.find('\n', start) + 1 - start);
  if (random() % 4 != 0) text.erase(start, line.size());
  if (random() % 2 == 0) text.insert(any_line(), line);
}

}  // namespace

// NOLINTBEGIN(readability-identifier-naming,bugprone-reserved-identifier): the sanitizers' names
extern "C" {

std::size_t LLVMFuzzerMutate(char* data, std::size_t size, std::size_t room);

std::size_t LLVMFuzzerCustomMutator(char* data, std::size_t size, std::size_t room, unsigned seed) {
  std::minstd_rand random(seed);
  if (random() % 3 == 0) return LLVMFuzzerMutate(data, size, room);
  std::string text(data, size);
  for (auto changes = 1 + (random() % 8); changes > 0 && !text.empty(); --changes) {
    if (random() % 2 == 0) {
      change_a_number(text, random);
    } else {
      move_a_line(text, random);
    }
  }
  return text.copy(data, room);
}

/// Keeping the stack of every allocation takes a tenth of the time. ASAN_OPTIONS brings it back.
const char* __asan_default_options() {
  return "malloc_context_size=0";
}
}
// NOLINTEND(readability-identifier-naming,bugprone-reserved-identifier)

/// The input's size picks the report, so that each costs one and all are tried.
void lowtide::fuzzing::take(std::string_view input) {
  RunSummary read(64);
  read_recording(file_with(input), [&](const Record& record) { read.add(record); });
  Cluster cluster;
  if (input.size() % 5 == 0) cluster.add(read, "twin");
  cluster.add(std::move(read), recording_file_name);
  const auto [summary, verdict] = std::move(cluster).overview();

  if (const auto format = input.size() % 4; format == 0) {
    require(text_report(summary, verdict).find('\x1b') == std::string::npos);
  } else if (format == 1) {
    require(markdown_report(summary, verdict).size() < 65'536);
  } else if (format == 2) {
    std::ostringstream json;
    write_json_report(json, summary, verdict);
  } else {
    write_html_report([](std::string_view) {}, summary, verdict);
  }
}
