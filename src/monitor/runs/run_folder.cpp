#include "monitor/runs/run_folder.h"

#include <fmt/format.h>
#include <sys/stat.h>

#include <ranges>

#include "base/error.h"
#include "monitor/recording/records.h"
#include "monitor/recording/writer.h"
#include "monitor/runs/node_folders.h"
#include "platform/clock.h"

namespace lowtide {

void claim_dated_folder(std::string_view suffix,
                        const std::function<bool(const fs::path&)>& takes) {
  const auto name = format_now("%Y%m%d-%H%M%S").append(suffix);
  auto folder = fs::path(default_parent) / name;
  for (int attempt = 2; !takes(folder); ++attempt) {
    folder.replace_filename(fmt::format("{}-{:02}", name, attempt));
  }
}

RunFolder::RunFolder(const std::optional<fs::path>& wanted) {
  if (!wanted) {
    claim_dated_folder("", [this](const fs::path& folder) { return claim(folder); });
    return;
  }
  if (recordings_in(*wanted).empty() && claim(*wanted)) return;
  if (!is_under_way(*wanted)) {
    throw Error(
        fmt::format("{} already holds a run; choose another folder with -o", wanted->string()));
  }
  joined_ = wanted;
  for (int attempt = 1; !claim(*wanted / node_folder_name(attempt));) ++attempt;
}

bool RunFolder::claim(const fs::path& folder) {
  try {
    create(folder);
  } catch (const SystemError& error) {
    if (error.code() == EEXIST) return false;
    if (error.code() != ENOSPC && error.code() != EDQUOT) {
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
    if (::mkdir(path_.c_str(), 0777) == 0) {
      made_.push_back(path_);
    } else if (const int code = errno; code != EEXIST) {
      std::error_code ignored;
      if (!fs::is_directory(path_, ignored))
        throw SystemError("cannot create " + folder.string(), code);
    }
  }
  file_ = RecordingWriter::create(path_ / recording_file_name);
  made_.push_back(path_ / recording_file_name);
}

std::string RunFolder::announcement() const {
  const char* why = joined_ ? ", as another node of the run that is under way there" : "";
  return failure_ ? "the job goes on, but is not recorded: " + *failure_
                  : "recording to " + path_.string() + why;
}

std::optional<fs::path> RunFolder::shared_with_others() const {
  const fs::path run = joined_.value_or(path_);
  return recordings_in(run).size() > 1 ? std::optional(run) : std::nullopt;
}

void RunFolder::discard() const {
  std::error_code kept_if_not_empty;
  for (const auto& made : std::views::reverse(made_)) fs::remove(made, kept_if_not_empty);
}

}  // namespace lowtide
