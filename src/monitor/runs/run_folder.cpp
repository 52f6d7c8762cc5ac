#include "monitor/runs/run_folder.h"

#include <fmt/format.h>

#include <algorithm>
#include <cctype>
#include <chrono>
#include <ranges>
#include <tuple>

#include "base/error.h"
#include "base/text.h"
#include "monitor/recording/reader.h"
#include "monitor/recording/writer.h"
#include "platform/clock.h"
#include "platform/folder.h"
#include "platform/machine.h"

namespace lowtide {
namespace {

constexpr std::string_view node_prefix = "node-";
constexpr const char* count_file_name = ".attempts-ended";
constexpr const char* left_file_name = ".left";

/// The margin allows for a network file system's cached times, and for clocks that differ.
bool is_recently_written(const fs::path& recording) {
  std::error_code error;
  const auto written = fs::last_write_time(recording, error);
  return !error && fs::file_time_type::clock::now() - written < std::chrono::seconds(90);
}

/// On this machine or another.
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

/// A name for this machine's folder within a run's. Each `number`, from 1, gives another.
std::string node_folder_name(int number) {
  auto host = read_system_info().host_name.value_or("unknown");
  std::ranges::replace_if(
      host, [](unsigned char letter) { return std::isalnum(letter) == 0 && letter != '.'; }, '-');
  return fmt::format("{}{}{}", node_prefix, host, number == 1 ? "" : fmt::format("-{}", number));
}

}  // namespace

std::vector<fs::path> recordings_in(const fs::path& folder) {
  std::vector<fs::path> found;
  std::error_code ignored;
  const auto is_file = [&](const fs::path& path) {
    return status_of(path, Symlinks::follow, ignored).type == fs::file_type::regular;
  };
  if (!is_file(folder / recording_file_name)) return found;
  for (const auto& entry : fs::directory_iterator(folder, ignored)) {
    if (entry.path().filename().string().starts_with(node_prefix)) {
      found.push_back(entry.path() / recording_file_name);
    }
  }
  std::ranges::sort(found);
  found.insert(found.begin(), folder / recording_file_name);
  std::erase_if(found, [&](const fs::path& path) { return !is_file(path); });
  return found;
}

bool may_be_written_elsewhere(const Header& header, const fs::path& recording) {
  const auto host = header.system.find("host");
  return host != header.system.end() && host->second != read_system_info().host_name &&
         is_recently_written(recording);
}

void claim_dated_folder(std::string_view suffix,
                        const std::function<bool(const fs::path&)>& try_claim) {
  const auto name = format_now("%Y%m%d-%H%M%S").append(suffix);
  auto folder = fs::path(default_runs_folder) / name;
  for (int number = 2; !try_claim(folder); ++number) {
    folder.replace_filename(fmt::format("{}-{:02}", name, number));
  }
}

std::optional<fs::path> hide_from_git(const fs::path& folder,
                                      std::initializer_list<std::string_view> names) {
  std::string text = "# Written by lowtide.\n/.gitignore\n";
  for (const auto name : names) {
    std::error_code ignored;
    if (!fs::exists(folder / name, ignored)) text += fmt::format("/{}\n", name);
  }
  fs::path path = folder / ".gitignore";
  const File file(path, OpenMode::create);
  if (!file) return std::nullopt;
  if (!file.write(text)) return path;
  std::ignore = try_remove_file(path);
  return std::nullopt;
}

RunFolder::RunFolder(const std::optional<fs::path>& wanted) {
  if (!wanted) {
    claim_dated_folder("", [this](const fs::path& folder) { return try_claim(folder); });
    return;
  }
  if (recordings_in(*wanted).empty() && try_claim(*wanted)) return;
  if (std::ranges::none_of(recordings_in(*wanted), is_being_recorded)) {
    throw Error(
        fmt::format("{} already holds a run; choose another folder with -o", wanted->string()));
  }
  joined_run_ = wanted;
  for (int number = 1; !try_claim(*wanted / node_folder_name(number));) ++number;
}

bool RunFolder::try_claim(const fs::path& folder) {
  try {
    create(folder);
  } catch (const SystemError& error) {
    if (error.code() == std::errc::file_exists) return false;
    if (!is_disk_full(error.code())) {
      throw Error(fmt::format("{}; choose another folder with -o", error.what()));
    }
    failure_ = error.what();
  }
  return true;
}

void RunFolder::create(const fs::path& folder) {
  path_ = folder;
  std::vector<fs::path> missing;
  std::error_code unseen;
  for (auto path = folder; path.has_relative_path(); path = path.parent_path()) {
    if (status_of(path, Symlinks::follow, unseen).type == fs::file_type::directory) break;
    missing.push_back(path);
  }
  for (const auto& path : std::views::reverse(missing)) {
    if (const auto error = make_folder(path); !error) {
      created_.push_back(path);
    } else if (error != std::errc::file_exists) {
      throw SystemError("cannot create", folder, error);
    }
  }
  // By name, since the job may write its own files into a folder that was given with -o.
  if (const auto ignore_file =
          hide_from_git(path_, {recording_file_name, page_file_name, count_file_name,
                                left_file_name, "rescue", ".lowtide-*"})) {
    created_.push_back(*ignore_file);
  }
  file_ = RecordingWriter::create(path_ / recording_file_name);
  created_.push_back(path_ / recording_file_name);
}

std::optional<fs::path> RunFolder::shared_with_others() const {
  const fs::path run = joined_run_.value_or(path_);
  return recordings_in(run).size() > 1 ? std::optional(run) : std::nullopt;
}

OtherNodes RunFolder::rendezvous(int attempts) const {
  const auto has_ended = [&](const fs::path& folder) {
    return parse_integer(read_file(folder / count_file_name).value_or("")) >= attempts;
  };
  auto others = OtherNodes::all_ended;
  const auto run = shared_with_others();
  if (!run || failure_) return others;
  if (!has_ended(path_)) {
    std::ignore =
        File(path_ / count_file_name, OpenMode::overwrite).write(std::to_string(attempts));
  }
  for (const fs::path& recording : recordings_in(*run)) {
    const fs::path folder = recording.parent_path();
    std::error_code ignored;
    // A node writes this file last, so look for it before reading the count.
    const bool has_left = fs::exists(folder / left_file_name, ignored);
    if (has_ended(folder) || fs::equivalent(folder, path_, ignored)) continue;
    if (has_left) return OtherNodes::one_has_left;
    others = OtherNodes::some_running;
  }
  return others;
}

void RunFolder::leave() const {
  if (!failure_ && shared_with_others())
    std::ignore = File(path_ / left_file_name, OpenMode::create);
}

void RunFolder::discard() const {
  std::error_code kept_if_not_empty;
  for (const auto& path : std::views::reverse(created_)) fs::remove(path, kept_if_not_empty);
}

}  // namespace lowtide
