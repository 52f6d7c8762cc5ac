#include "monitor/runs/node_folders.h"

#include <fmt/format.h>

#include <algorithm>
#include <cctype>
#include <chrono>

#include "base/error.h"
#include "monitor/recording/reader.h"
#include "platform/machine.h"

namespace lowtide {
namespace {

constexpr std::string_view node_prefix = "node-";

/// The margin allows for a network file system's cached times, and for clocks that differ.
bool is_recently_written(const fs::path& recording) {
  std::error_code error;
  const auto written = fs::last_write_time(recording, error);
  return !error && fs::file_time_type::clock::now() - written < std::chrono::seconds(90);
}

bool is_being_recorded(const fs::path& recording) {
  if (is_locked(recording)) return true;
  if (!is_recently_written(recording)) return false;
  std::error_code error;
  if (fs::file_size(recording, error) == 0) return true;  // its watcher is only starting
  std::optional<Header> unfinished;
  try {
    read_recording(recording, [&](const Record& record) {
      if (const auto* header = std::get_if<Header>(&record)) unfinished = *header;
      if (std::holds_alternative<Ending>(record)) unfinished.reset();
    });
  } catch (const Error&) {
    return false;
  }
  return unfinished && may_be_written_elsewhere(*unfinished, recording);
}

}  // namespace

std::vector<fs::path> recordings_in(const fs::path& folder) {
  std::vector<fs::path> found;
  std::error_code ignored;
  if (!fs::is_regular_file(folder / recording_file_name, ignored)) return found;
  for (const auto& entry : fs::directory_iterator(folder, ignored)) {
    if (entry.path().filename().string().starts_with(node_prefix)) {
      found.push_back(entry.path() / recording_file_name);
    }
  }
  std::ranges::sort(found);
  found.insert(found.begin(), folder / recording_file_name);
  std::erase_if(found, [&](const fs::path& path) { return !fs::is_regular_file(path, ignored); });
  return found;
}

bool is_run_in_progress(const fs::path& folder) {
  return std::ranges::any_of(recordings_in(folder), is_being_recorded);
}

bool may_be_written_elsewhere(const Header& header, const fs::path& recording) {
  const auto host = header.system.find("host");
  return host != header.system.end() && host->second != read_system_info().host_name &&
         is_recently_written(recording);
}

std::string node_folder_name(int number) {
  auto host = read_system_info().host_name.value_or("unknown");
  std::ranges::replace_if(
      host, [](unsigned char letter) { return std::isalnum(letter) == 0 && letter != '.'; }, '-');
  return fmt::format("{}{}{}", node_prefix, host, number == 1 ? "" : fmt::format("-{}", number));
}

}  // namespace lowtide
