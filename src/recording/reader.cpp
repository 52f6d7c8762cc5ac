#include "recording/reader.h"

#include <fmt/format.h>
#include <sys/file.h>
#include <sys/stat.h>

#include <ctime>

#include "base/error.h"
#include "base/line_reader.h"
#include "base/text.h"
#include "recording/codec.h"

namespace lowtide {
namespace {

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

Header decode_header(std::string_view line, const fs::path& path) {
  std::optional<Record> record;
  std::string why = "it is not a header";
  try {
    record = decode_bounded(line);
  } catch (const Error& error) {
    why = error.what();
  }
  const auto* header = record ? std::get_if<Header>(&*record) : nullptr;
  if (header == nullptr) {
    throw Error(fmt::format("{} is damaged or not a lowtide recording (first line: {})",
                            path.string(), why));
  }
  if (header->format > recording_format) {
    throw Error(fmt::format("{} has format {}, and this lowtide reads up to {}; upgrade lowtide",
                            path.string(), header->format, recording_format));
  }
  return *header;
}

}  // namespace

bool is_locked(const fs::path& recording) {
  const Fd file = open_for_reading(recording);
  return file && ::flock(file.get(), LOCK_SH | LOCK_NB) != 0 && errno == EWOULDBLOCK;
}

RecordingState read_recording(const fs::path& path,
                              const std::function<void(const Record&)>& consume) {
  Fd file = open_for_reading(path);
  if (!file) throw SystemError("cannot read " + path.string(), errno);
  RecordingState state{.live = is_being_written(file)};
  LineReader lines(std::move(file), longest_record);
  bool has_header = false;
  for (std::int64_t number = 1; const auto line = lines.next(); ++number) {
    constexpr std::string_view byte_order_mark = "\xef\xbb\xbf";
    auto text = line->text;
    if (text.starts_with(byte_order_mark)) text.remove_prefix(byte_order_mark.size());
    if (trim(text).empty()) continue;
    if (!std::exchange(has_header, true)) {
      consume(decode_header(text, path));
      continue;
    }
    try {
      if (const auto record = decode_bounded(text)) consume(*record);
    } catch (const Error& error) {
      if (line->complete && state.damaged_lines++ == 0) {
        state.first_damage = fmt::format("line {}: {}", number, error.what());
      }
    }
  }
  if (!has_header) throw Error(fmt::format("{} is empty: nothing was recorded", path.string()));
  return state;
}

}  // namespace lowtide
