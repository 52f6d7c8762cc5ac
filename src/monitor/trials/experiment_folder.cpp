#include "monitor/trials/experiment_folder.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>

#include "base/error.h"
#include "base/text.h"
#include "monitor/runs/run_folder.h"
#include "platform/folder.h"

namespace lowtide::trials {
namespace {

constexpr const char* manifest_name = "experiment.txt";
constexpr const char* marker_name = ".finished";  // holds the run's variant
constexpr std::string_view run_prefix = "run-";

/// Tells apart commands that differ only in what is masked. It is too short to give a secret away.
std::uint16_t checksum_of(std::string_view text) {
  std::uint32_t hash = 2166136261U;  // FNV-1a
  for (const char letter : text) hash = (hash ^ static_cast<unsigned char>(letter)) * 16777619U;
  return static_cast<std::uint16_t>(hash ^ (hash >> 16U));
}

std::string manifest_of(const Experiment& experiment) {
  return fmt::format("{}\n# checksum {:04x}\n", shell_join(experiment.without_secrets().words()),
                     checksum_of(shell_join(experiment.words())));
}

void write_durably(const Fd& file, const fs::path& path, std::string_view text) {
  if (!file || !write_all(file.get(), text) || (::fdatasync(file.get()) != 0 && errno != EINVAL)) {
    throw SystemError("cannot write", path, errno);
  }
  sync_folder(folder_of(path));
}

/// False if the name is taken.
bool make_new_folder(const fs::path& path) {
  if (::mkdir(path.c_str(), 0777) == 0) return true;
  if (errno != EEXIST) throw SystemError("cannot create", path, errno);
  return false;
}

}  // namespace

ExperimentFolder::ExperimentFolder(const std::optional<fs::path>& wanted,
                                   const Experiment& experiment) {
  try {
    if (wanted) {
      path_ = *wanted;
      is_new_ = !path_exists(path_);
      make_folders(path_);
    } else {
      make_default();
    }
    if (path_exists(path_ / recording_file_name))
      throw Error(path_.string() + " already holds a run");
    lock();
    list_runs();
    claim(experiment);
  } catch (const Error& error) {
    throw Error(fmt::format("{}; choose another folder with -o", error.what()));
  }
}

void ExperimentFolder::make_default() {
  make_folders(default_runs_folder);
  claim_dated_folder("-isolate", [this](const fs::path& folder) {
    path_ = folder;
    return make_new_folder(folder);
  });
  is_new_ = true;
}

void ExperimentFolder::lock() {
  const auto path = path_ / manifest_name;
  manifest_ = Fd(::open(path.c_str(), O_RDWR | O_CREAT | O_CLOEXEC | O_NOFOLLOW, 0666));
  if (!manifest_) throw SystemError("cannot write in", path_, errno);
  if (::flock(manifest_.get(), LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK) {
    throw Error(path_.string() + " is in use by another `lowtide isolate`");
  }
}

void ExperimentFolder::claim(const Experiment& experiment) {
  const auto path = path_ / manifest_name;
  const auto wanted = manifest_of(experiment);
  const auto found = read_file(path);
  if (!found) throw SystemError("cannot read", path, errno);
  if (found->empty() && finished_.empty()) {
    write_durably(manifest_, path, wanted);
  } else if (*found != wanted) {
    throw Error(fmt::format("{} holds a different experiment, whose command is in {}",
                            path_.string(), path.string()));
  }
}

void ExperimentFolder::list_runs() {
  constexpr std::int64_t most_runs = 1'000'000;
  for (const auto& name : names_in(path_)) {
    if (!name.starts_with(run_prefix)) continue;
    const auto number = parse_integer(name.substr(run_prefix.size())).value_or(0);
    if (number < 1 || number > most_runs) continue;
    last_number_ = std::max(last_number_, static_cast<int>(number));
    const auto marker = read_file(path_ / name / marker_name).value_or("");
    if (const auto bits = parse_integer(trim(marker)); bits && marker.ends_with('\n')) {
      finished_.push_back({.variant = {static_cast<std::uint32_t>(*bits)},
                           .number = static_cast<int>(number),
                           .folder = path_ / name,
                           .is_reused = true});
    }
  }
  std::ranges::sort(finished_, {}, &Trial::number);
}

std::optional<Trial> ExperimentFolder::take_finished(Variant variant) {
  const auto found = std::ranges::find(finished_, variant, &Trial::variant);
  if (found == finished_.end()) return std::nullopt;
  Trial trial = std::move(*found);
  finished_.erase(found);
  return trial;
}

Trial ExperimentFolder::begin(Variant variant) {
  Trial trial{.variant = variant};
  do {
    trial.number = ++last_number_;
    trial.folder = path_ / fmt::format("{}{:02}", run_prefix, trial.number);
  } while (!make_new_folder(trial.folder));
  return trial;
}

void ExperimentFolder::finish(const Trial& trial) {
  const auto path = trial.folder / marker_name;
  write_durably(Fd(::open(path.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0666)), path,
                fmt::format("{}\n", trial.variant.bits));
}

void ExperimentFolder::discard(const Trial& only_run) const {
  std::error_code left_as_it_is;
  fs::remove_all(only_run.folder, left_as_it_is);
  if (only_run.number > 1) return;
  fs::remove(path_ / manifest_name, left_as_it_is);
  if (is_new_) fs::remove(path_, left_as_it_is);
}

}  // namespace lowtide::trials
