#include "monitor/runs/run_folder.h"

#include <fmt/format.h>

#include <ranges>
#include <tuple>

#include "base/error.h"
#include "base/text.h"
#include "monitor/recording/writer.h"
#include "monitor/runs/node_folders.h"
#include "platform/clock.h"
#include "platform/folder.h"

namespace lowtide {

void claim_dated_folder(std::string_view suffix,
                        const std::function<bool(const fs::path&)>& try_claim) {
  const auto name = format_now("%Y%m%d-%H%M%S").append(suffix);
  auto folder = fs::path(default_runs_folder) / name;
  for (int number = 2; !try_claim(folder); ++number) {
    folder.replace_filename(fmt::format("{}-{:02}", name, number));
  }
}

RunFolder::RunFolder(const std::optional<fs::path>& wanted) {
  if (!wanted) {
    claim_dated_folder("", [this](const fs::path& folder) { return try_claim(folder); });
    return;
  }
  if (recordings_in(*wanted).empty() && try_claim(*wanted)) return;
  if (!is_run_in_progress(*wanted)) {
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
  path_.clear();
  for (const auto& name : folder) {
    path_ /= name;
    std::error_code ignored;
    if (const auto error = make_folder(path_); !error) {
      created_.push_back(path_);
    } else if (error != std::errc::file_exists && !fs::is_directory(path_, ignored)) {
      throw SystemError("cannot create", folder, error);
    }
  }
  file_ = RecordingWriter::create(path_ / recording_file_name);
  created_.push_back(path_ / recording_file_name);
}

std::optional<fs::path> RunFolder::shared_with_others() const {
  const fs::path run = joined_run_.value_or(path_);
  return recordings_in(run).size() > 1 ? std::optional(run) : std::nullopt;
}

OtherNodes RunFolder::rendezvous(int attempts) const {
  constexpr const char* count_file_name = ".attempts-ended";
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
    // A node writes its page last, so look for the page before reading the count.
    const bool has_left = fs::exists(folder / page_file_name, ignored);
    if (has_ended(folder) || fs::equivalent(folder, path_, ignored)) continue;
    if (has_left) return OtherNodes::one_has_left;
    others = OtherNodes::some_running;
  }
  return others;
}

void RunFolder::discard() const {
  std::error_code kept_if_not_empty;
  for (const auto& path : std::views::reverse(created_)) fs::remove(path, kept_if_not_empty);
}

}  // namespace lowtide
