#include <array>
#include <random>

#include "monitor/diagnose/cluster.h"
#include "monitor/recording/reader.h"
#include "report/report.h"
#include "target.h"

namespace {

/// A random byte usually breaks its line, which then never reaches the diagnosis. The two mutations
/// below keep lines valid.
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

std::size_t LLVMFuzzerMutate(char* data, std::size_t size, std::size_t max_size);

std::size_t LLVMFuzzerCustomMutator(char* data, std::size_t size, std::size_t max_size,
                                    unsigned seed) {
  std::minstd_rand random(seed);
  if (random() % 3 == 0) return LLVMFuzzerMutate(data, size, max_size);
  std::string text(data, size);
  for (auto changes = 1 + (random() % 8); changes > 0 && !text.empty(); --changes) {
    if (random() % 2 == 0) {
      change_a_number(text, random);
    } else {
      move_a_line(text, random);
    }
  }
  return text.copy(data, max_size);
}

/// Recording the stack of each allocation takes a tenth of the time. ASAN_OPTIONS can override
/// this.
const char* __asan_default_options() {
  return "malloc_context_size=0";
}
}
// NOLINTEND(readability-identifier-naming,bugprone-reserved-identifier)

/// The input's size picks the format, so that each input costs only one report.
void lowtide::fuzzing::test_input(std::string_view input) {
  RunHistory history(64);
  read_recording(file_with(input), [&](const Record& record) { history.add(record); });
  Cluster cluster;
  if (input.size() % 5 == 0) cluster.add(history, "twin");
  cluster.add(std::move(history), recording_file_name);
  const auto [summary, diagnosis] = std::move(cluster).finish();

  const auto format = static_cast<Format>(input.size() % 4);
  std::string report;
  write_report([&](std::string_view text) { report += text; }, format, summary, diagnosis);
  if (format == Format::text) require(report.find('\x1b') == std::string::npos);
  if (format == Format::markdown) require(report.size() < 65'536);
}
