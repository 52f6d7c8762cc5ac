#include "monitor/recording/reader.h"

#include <fmt/format.h>

#include <algorithm>
#include <chrono>
#include <ranges>
#include <utility>

#include "base/error.h"
#include "base/file_sniffing.h"
#include "base/text.h"
#include "monitor/recording/codec.h"
#include "platform/file.h"
#include "platform/folder.h"

namespace lowtide {
namespace {

constexpr std::size_t max_line_length = std::size_t{1024} * 1024;

File open_recording(const fs::path& path) {
  require_regular_file(path);
  return open_or_throw(path, OpenMode::read, "cannot read");
}

bool is_being_written(const File& file) {
  const auto lock = file.lock_state();
  if (lock != LockState::unknown) return lock == LockState::held;
  std::error_code error;
  const auto idle = std::chrono::system_clock::now() - file.status(error).modified;
  return !error && idle < std::chrono::seconds(30);
}

std::optional<Record> decode_bounded(std::string_view line) {
  if (line.size() > max_line_length) throw Error("it is longer than 1 MiB");
  return decode(line);
}

/// Describes a file whose first line cannot be decoded, if that line shows what the file is.
std::optional<std::string> describe_unreadable(const LineReader::Line& first) {
  const auto text = trim(first.text);
  if (is_all_zeros(text)) {
    return "filled with zeros, as after a crash or a download that did not finish";
  }
  if (text == "{" || text.starts_with(R"({"format":)")) {
    return "JSON, perhaps a report; a recording has one record on each line";
  }
  if (!first.complete && text.starts_with(R"({"type")")) return "cut off within its first line";
  return describe_wrong_file(first.text);
}

Record decode_header(const LineReader::Line& first, const fs::path& path) {
  std::string what = "missing its beginning (first line: it is not a header)";
  try {
    auto record = decode_bounded(first.text);
    if (record && std::holds_alternative<Header>(*record)) return std::move(*record);
  } catch (const Error& error) {
    what = describe_unreadable(first).value_or(
        fmt::format("damaged or not a lowtide recording (first line: {})", error.what()));
  }
  throw FormatError(fmt::format("{} is {}", path.string(), what));
}

void check_header(const Header& header, bool is_first, std::int64_t line, const fs::path& path) {
  if (header.format > recording_format) {
    throw UnsupportedError(
        fmt::format("{} has format {}, and this lowtide reads up to {}; upgrade lowtide",
                    path.string(), header.format, recording_format));
  }
  if (!is_first && !header.restarts) {
    throw FormatError(fmt::format("{} holds another run from line {} on; give each its own file",
                                  path.string(), line));
  }
}

/// Nothing if the line is of an unknown type, or is damaged. Damage is noted in `state`.
std::optional<Record> decode_or_skip(const LineReader::Line& line, std::int64_t number,
                                     RecordingState& state) {
  try {
    return decode_bounded(line.text);
  } catch (const Error& error) {
    if (!line.complete) {
      state.is_truncated = true;
    } else if (state.damaged_lines++ == 0) {
      state.first_damage = fmt::format("line {}: {}", number, error.what());
    }
    return std::nullopt;
  }
}

}  // namespace

bool is_locked(const fs::path& recording) {
  const File file(recording, OpenMode::read);
  return file && file.lock_state() == LockState::held;
}

RecordingReader::RecordingReader(const fs::path& path)
    : path_(path), file_(open_recording(path)), lines_(file_.duplicate(), max_line_length) {}

void RecordingReader::read_new_lines(const Consume& consume) {
  state_.live = is_being_written(file_);
  while (const auto line = lines_.next()) {
    if (line->complete && unfinished_line_.empty()) {
      read_line(*line, consume);
      continue;
    }
    if (unfinished_line_.size() <= max_line_length) unfinished_line_ += line->text;
    if (!line->complete) return;
    read_line({std::exchange(unfinished_line_, {}), true}, consume);
  }
}

void RecordingReader::read_last_line(const Consume& consume) {
  read_line({std::exchange(unfinished_line_, {}), false}, consume);
  if (!has_header_) throw Error(fmt::format("{} is empty: nothing was recorded", path_.string()));
}

void RecordingReader::read_line(LineReader::Line line, const Consume& consume) {
  ++line_number_;
  line.text = without_byte_order_mark(line.text);
  if (trim(line.text).empty()) return;
  const bool is_first = !std::exchange(has_header_, true);
  const auto record =
      is_first ? decode_header(line, path_) : decode_or_skip(line, line_number_, state_);
  if (!record) return;
  if (const auto* header = std::get_if<Header>(&*record)) {
    check_header(*header, is_first, line_number_, path_);
  }
  consume(*record);
}

RecordingState read_recording(const fs::path& path,
                              const std::function<void(const Record&)>& consume) {
  RecordingReader reader(path);
  reader.read_new_lines(consume);
  reader.read_last_line(consume);
  return reader.state();
}

std::optional<Sample> read_last_sample(const fs::path& recording) {
  const File file(recording, OpenMode::read);
  std::error_code ignored;  // nothing is read from a file that does not exist yet
  std::string tail(32 * KiB, '\0');
  const Bytes start = std::max<Bytes>(file.status(ignored).size - std::ssize(tail), 0);
  tail.resize(file.read_at(start, tail, ignored));

  const auto lines = split(tail, "\n");
  for (const auto line : std::views::reverse(lines)) {
    try {
      const auto record = decode(line);
      if (record && std::holds_alternative<Sample>(*record)) return std::get<Sample>(*record);
    } catch (const Error&) {
      continue;  // the first and last lines may be partial
    }
  }
  return std::nullopt;
}

}  // namespace lowtide
