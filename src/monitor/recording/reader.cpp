#include "monitor/recording/reader.h"

#include <fmt/format.h>
#include <sys/file.h>
#include <sys/stat.h>

#include <ctime>

#include "base/error.h"
#include "base/text.h"
#include "monitor/recording/codec.h"
#include "platform/file_sniffing.h"
#include "platform/line_reader.h"

namespace lowtide {
namespace {

constexpr std::size_t longest_record = std::size_t{1024} * 1024;

bool is_being_written(const Fd& file) {
  if (::flock(file.get(), LOCK_SH | LOCK_NB) == 0) {
    ::flock(file.get(), LOCK_UN);
    return false;
  }
  if (errno == EWOULDBLOCK) return true;
  struct stat status{};  // this file system has no locks
  return ::fstat(file.get(), &status) == 0 && std::time(nullptr) - status.st_mtime < 30;
}

std::optional<Record> decode_bounded(std::string_view line) {
  if (line.size() > longest_record) throw Error("it is longer than 1 MiB");
  return decode(line);
}

/// What a file is whose first line cannot be read, if that shows.
std::optional<std::string> name_unreadable(const LineReader::Line& first) {
  const auto text = trim(first.text);
  if (is_all_zeros(text)) {
    return "filled with zeros, as after a crash or a download that did not finish";
  }
  if (text == "{" || text.starts_with(R"({"format":)")) {
    return "JSON, perhaps a report; a recording has one record on each line";
  }
  if (!first.complete && text.starts_with(R"({"type")")) return "cut off within its first line";
  return name_impostor(first.text);
}

Record decode_first(const LineReader::Line& first, const fs::path& path) {
  std::string what = "missing its beginning (first line: it is not a header)";
  try {
    auto record = decode_bounded(first.text);
    if (record && std::holds_alternative<Header>(*record)) return std::move(*record);
  } catch (const Error& error) {
    what = name_unreadable(first).value_or(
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

/// Nothing if the line is of an unknown type, or is damaged, which `state` is told.
std::optional<Record> decode_later(const LineReader::Line& line, std::int64_t number,
                                   RecordingState& state) {
  try {
    return decode_bounded(line.text);
  } catch (const Error& error) {
    if (!line.complete) {
      state.is_cut = true;
    } else if (state.damaged_lines++ == 0) {
      state.first_damage = fmt::format("line {}: {}", number, error.what());
    }
    return std::nullopt;
  }
}

}  // namespace

bool is_locked(const fs::path& recording) {
  const Fd file = open_for_reading(recording);
  return file && ::flock(file.get(), LOCK_SH | LOCK_NB) != 0 && errno == EWOULDBLOCK;
}

RecordingState read_recording(const fs::path& path,
                              const std::function<void(const Record&)>& consume) {
  require_regular_file(path);
  Fd file = open_for_reading(path);
  if (!file) throw SystemError("cannot read", path, errno);
  RecordingState state{.live = is_being_written(file)};
  LineReader lines(std::move(file), longest_record);
  bool has_header = false;
  for (std::int64_t number = 1; auto line = lines.next(); ++number) {
    line->text = without_byte_order_mark(line->text);
    if (trim(line->text).empty()) continue;
    const bool is_first = !std::exchange(has_header, true);
    const auto record = is_first ? decode_first(*line, path) : decode_later(*line, number, state);
    if (!record) continue;
    if (const auto* header = std::get_if<Header>(&*record)) {
      check_header(*header, is_first, number, path);
    }
    consume(*record);
  }
  if (!has_header) throw Error(fmt::format("{} is empty: nothing was recorded", path.string()));
  return state;
}

}  // namespace lowtide
