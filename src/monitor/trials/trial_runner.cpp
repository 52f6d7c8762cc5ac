#include "monitor/trials/trial_runner.h"

#include <fmt/format.h>
#include <poll.h>

#include <algorithm>

#include "base/error.h"
#include "monitor/recording/secrets.h"
#include "monitor/runs/replay.h"
#include "monitor/trials/glance.h"
#include "platform/folder.h"

namespace lowtide::isolate {
namespace {

constexpr int milliseconds_between_glances = 500;

/// With no recording, all that the log has is one line from `lowtide run`.
std::string why_it_did_not_start(const Trial& trial) {
  constexpr std::string_view prefix = "lowtide: ";
  const auto log = read_file(trial.folder / log_file_name).value_or("");
  auto line = std::string_view(log).substr(0, log.find('\n'));
  if (line.starts_with(prefix)) line.remove_prefix(prefix.size());
  return line.empty() ? "the run left no recording" : mask_secrets(line);
}

bool is_ignored(int signal) {
  struct sigaction action{};
  return ::sigaction(signal, nullptr, &action) == 0 && action.sa_handler == SIG_IGN;
}

}  // namespace

Trial TrialRunner::run(Variant variant) {
  heed_signals();
  if (auto trial = reuse(variant)) return *trial;

  Trial trial = folder_.begin(variant);
  onlooker_.on_start(trial);
  attend(trial);
  try {
    trial.vitals = vitals_of(trial);
    ExperimentFolder::finish(trial);
  } catch (const Error& error) {
    if (is_taken(trial.folder / recording_file_name)) throw;
    const auto reason = why_it_did_not_start(trial);
    if (variant != experiment_.original()) {
      onlooker_.say(fmt::format("run {}: {}", trial.number, reason));
      return trial;
    }
    folder_.discard(trial);
    throw Error(reason);
  }
  return trial;
}

Vitals TrialRunner::vitals_of(const Trial& trial) const {
  return Vitals::of(replay(trial.folder / recording_file_name, onlooker_.say));
}

std::optional<Trial> TrialRunner::reuse(Variant variant) {
  while (auto trial = folder_.take_finished(variant)) {
    try {
      trial->vitals = vitals_of(*trial);
    } catch (const Error& error) {
      onlooker_.say(fmt::format("run {} is done again: {}", trial->number, error.what()));
      continue;
    }
    // A scheduler's signal may reach the job before it reaches us.
    const Ending& ending = trial->vitals.ending;
    const bool was_cut_off = ending.outcome == Outcome::lost ||
                             (ending.outcome == Outcome::killed && ending.signal == SIGTERM);
    // The user may have mended what it lacked, and no other run depends on it.
    const bool is_failed_original =
        variant == experiment_.original() && call_original({&trial->vitals, 1}) == Call::failed;
    if (!was_cut_off && !is_failed_original) return trial;
  }
  return std::nullopt;
}

Launch TrialRunner::prepare(const Trial& trial) const {
  const auto run_dir = fs::absolute(trial.folder / run_dir_name).lexically_normal();
  make_folders(run_dir);
  std::vector<std::string> words{"run", "--output", fs::absolute(trial.folder)};
  std::ranges::copy(flags_for(experiment_.bounds), std::back_inserter(words));
  words.emplace_back("--");
  std::ranges::copy(experiment_.command_for(trial.variant, run_dir), std::back_inserter(words));
  return {words, experiment_.environment_for(trial.variant), trial.folder / log_file_name};
}

void TrialRunner::attend(const Trial& trial) {
  TrialSupervisor keeper(signals_, prepare(trial));
  while (!keeper.has_ended()) {
    onlooker_.show_status(status_of(trial));
    pollfd waiting{.fd = signals_.fd(), .events = POLLIN};
    ::poll(&waiting, 1, milliseconds_between_glances);
    onlooker_.show_status("");
    heed_signals();
  }
}

void TrialRunner::heed_signals() {
  while (const auto signal = signals_.next()) {
    const auto number = static_cast<int>(signal->ssi_signo);
    const bool is_from_terminal = signal->ssi_code == SI_KERNEL;
    if (is_ignored(number) && (is_from_terminal || number == SIGHUP)) continue;  // as under nohup
    if (number == SIGTSTP) Signals::suffer(number);
    if (number == SIGINT || number == SIGTERM || number == SIGHUP || number == SIGQUIT) {
      throw Interruption(number, is_from_terminal);
    }
  }
}

std::string TrialRunner::status_of(const Trial& trial) const {
  const auto sample = glance_at(trial.folder / recording_file_name);
  if (!sample) return "  starting";
  std::string place = format_duration(sample->time);
  const Bounds& bounds = experiment_.bounds;
  if (bounds.duration) place += " of " + format_duration(*bounds.duration);
  if (bounds.epochs) {
    place += sample->place.epoch == 0
                 ? ", no epoch seen yet"
                 : fmt::format(", epoch {} of {}", sample->place.epoch, *bounds.epochs);
  }
  return fmt::format("  {}, {}", place, format_size(sample->usage.total()));
}

}  // namespace lowtide::isolate
