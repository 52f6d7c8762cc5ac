#include "cli/node_folders.h"

#include <fmt/format.h>

#include <algorithm>
#include <cctype>
#include <chrono>
#include <fstream>

#include "base/error.h"
#include "base/text.h"
#include "cli/console.h"
#include "host/machine.h"
#include "recording/reader.h"
#include "watch/replay.h"

namespace lowtide::cli {
namespace {

constexpr std::string_view node_prefix = "node-";
constexpr const char* attempts_file_name = ".attempts-ended";

/// Long enough for a network file system's cached times, and for clocks that differ a little.
bool is_fresh(const fs::path& recording) {
  std::error_code error;
  const auto written = fs::last_write_time(recording, error);
  return !error && fs::file_time_type::clock::now() - written < std::chrono::seconds(90);
}

/// Some shared file systems keep each machine's locks to itself.
bool may_be_written_elsewhere(const Header& header, const fs::path& recording) {
  const auto host = header.system.find("host");
  return host != header.system.end() &&
         host->second != host::Machine("/").kernel_setting("hostname") && is_fresh(recording);
}

bool is_being_recorded(const fs::path& recording) {
  if (is_locked(recording)) return true;
  if (!is_fresh(recording)) return false;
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
    if (entry.path().filename().native().starts_with(node_prefix)) {
      found.push_back(entry.path() / recording_file_name);
    }
  }
  std::ranges::sort(found);
  found.insert(found.begin(), folder / recording_file_name);
  std::erase_if(found, [&](const fs::path& path) { return !fs::is_regular_file(path, ignored); });
  return found;
}

bool is_under_way(const fs::path& folder) {
  return std::ranges::any_of(recordings_in(folder), is_being_recorded);
}

std::string node_folder_name(int attempt) {
  auto host = host::Machine("/").kernel_setting("hostname").value_or("unknown");
  std::ranges::replace_if(
      host, [](unsigned char letter) { return std::isalnum(letter) == 0 && letter != '.'; }, '-');
  return fmt::format("{}{}{}", node_prefix, host, attempt == 1 ? "" : fmt::format("-{}", attempt));
}

Run::Roll call_the_roll(const fs::path& run, const fs::path& own, int attempts) {
  const auto has_ended = [&](const fs::path& folder) {
    return parse_integer(read_file(folder / attempts_file_name).value_or("")) >= attempts;
  };
  if (!has_ended(own)) std::ofstream(own / attempts_file_name) << attempts;
  auto roll = Run::Roll::all_have_ended;
  for (const fs::path& recording : recordings_in(run)) {
    const fs::path folder = recording.parent_path();
    std::error_code ignored;
    const bool has_left = fs::exists(folder / page_file_name, ignored);  // written last
    if (has_ended(folder) || fs::equivalent(folder, own, ignored)) continue;
    if (has_left) return Run::Roll::one_has_left;
    roll = Run::Roll::some_still_run;
  }
  return roll;
}

Overview read_run(const fs::path& run) {
  Cluster cluster;
  const auto recordings = recordings_in(run);
  if (recordings.size() <= 1) {
    cluster.add(replay(recordings.empty() ? run : recordings.front(), say), recording_file_name);
    return std::move(cluster).overview();
  }
  std::vector<std::string> failures;
  for (const fs::path& recording : recordings) {
    try {
      Account account = replay(recording, say);
      if (account.ending.outcome == Outcome::lost &&
          may_be_written_elsewhere(account.header, recording)) {
        account.ending.outcome = Outcome::running;
      }
      cluster.add(std::move(account), recording.lexically_relative(run));
    } catch (const Error& error) {
      failures.emplace_back(error.what());
    }
  }
  if (failures.size() == recordings.size()) throw Error(failures.front());
  Overview overview = std::move(cluster).overview();
  for (const auto& failure : failures) {
    overview.account.notices.push_back("a node is left out: " + failure);
    say(overview.account.notices.back());
  }
  return overview;
}

}  // namespace lowtide::cli
