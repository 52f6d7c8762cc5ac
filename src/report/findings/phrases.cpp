#include "report/findings/phrases.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <ranges>

#include "monitor/recording/codec.h"
#include "monitor/summary/windows_status.h"
#include "platform/signals.h"

namespace lowtide {
namespace {

/// Windows gives an NTSTATUS as the exit code of a process that it ends.
constexpr auto status_names = std::to_array<std::pair<std::int64_t, std::string_view>>({
    {0x80000003, "a breakpoint"},
    {0xC0000005, "an access violation"},
    {0xC0000006, "a mapped file could not be read"},
    {windows_status::no_memory, "no memory"},
    {0xC000001D, "an illegal instruction"},
    {0xC000007B, "a DLL is damaged, or for another processor"},
    {0xC0000094, "a division by zero"},
    {0xC00000FD, "a stack overflow"},
    {windows_status::commit_limit, "the commit limit"},
    {0xC0000135, "a DLL was not found"},
    {0xC0000139, "a DLL lacks a function"},
    {0xC0000142, "a DLL failed to start"},
    {0xC0000374, "a corrupt heap"},
    {0xC0000409, "an abort, or a buffer overrun"},
    {0xE06D7363, "an uncaught C++ exception"},
});

std::string describe_exit_code(std::int64_t code) {
  if (code == windows_status::ctrl_c) return "Interrupted from its console (0xC000013A)";
  for (const auto& [status, name] : status_names) {
    if (code == status) return fmt::format("Crashed with 0x{:08X} ({})", code, name);
  }
  if (code <= INT32_MAX) return fmt::format("Exited with code {}", code);
  return fmt::format("Exited with code {} (0x{:08X})", static_cast<std::int32_t>(code), code);
}

}  // namespace

std::string size_or_unknown(std::optional<Bytes> size) {
  return size ? format_size(*size) : "unknown";
}

std::string format_rounded_size(double bytes) {
  return format_size(std::llround(bytes));
}

std::string format_count(std::int64_t count, std::string_view noun) {
  return fmt::format("{} {}{}", fmt::group_digits(count), noun, count == 1 ? "" : "s");
}

std::string format_shape(const std::vector<std::int64_t>& shape) {
  return fmt::format("{}", fmt::join(shape | std::views::take(8), "x"));
}

std::string format_numbers(std::string_view noun, std::vector<std::int64_t> numbers) {
  std::ranges::sort(numbers);
  return fmt::format("{}{} {}", noun, numbers.size() == 1 ? "" : "s", fmt::join(numbers, ", "));
}

std::string format_place(const Place& place) {
  if (place.phase == "epoch") {
    return place.epoch == 0 ? "in training" : fmt::format("in epoch {}", place.epoch);
  }
  if (place.epoch == 0) return place.phase ? "in " + *place.phase : "outside any marked phase";
  return fmt::format("{}after epoch {}", place.phase ? "in " + *place.phase + ' ' : "",
                     place.epoch);
}

Place reworded(Place place, const Wording& wording) {
  if ((place.phase == "epoch" && !wording.has_epochs) ||
      (place.phase == "validation" && !wording.has_validations)) {
    place.phase = "a loader pass";
  }
  if (!wording.has_epochs) place.epoch = 0;
  return place;
}

std::string_view role_name(Role role, const Wording& wording) {
  return role == Role::trainer && !wording.trains ? "main" : name_of(role);
}

std::string format_moment(const Place& place, Seconds time, const Wording& wording) {
  const Place shown = reworded(place, wording);
  return shown == Place{} ? format_duration(time) + " into the run" : format_place(shown);
}

std::string format_moment_plainly(const Place& place, Seconds time, const Wording& wording) {
  Place shown = reworded(place, wording);
  if (shown.phase == "save" || shown.phase == "load") return "during a " + *shown.phase;
  if (shown.phase == "validation") return "during validation";
  if (shown.phase != place.phase) shown.phase.reset();  // a loader pass
  return format_moment(shown, time, wording);
}

std::string format_window(const WindowBounds& window) {
  if (window.by_epoch) return fmt::format("epochs {} to {}", window.first_epoch, window.last_epoch);
  return fmt::format("{} to {} into the run", format_duration(window.from),
                     format_duration(window.to));
}

std::string describe_outcome(const Ending& ending) {
  switch (ending.outcome) {
    case Outcome::running:
      return "Still running";
    case Outcome::stopped:
      if (const auto code = ending.exit_code.value_or(0); code != 0) {
        return fmt::format("Stopped as asked, but with code {}", code);
      }
      return "Stopped as asked";
    case Outcome::over_limit:
      return "Ended at its memory limit";
    case Outcome::rescued:
      return "Rescued";
    case Outcome::oom_killed:
      return "OOM-killed";
    case Outcome::gpu_oom:
      return "Out of GPU memory";
    case Outcome::killed: {
      if (!ending.signal) return "Ended abruptly";
      const auto signal = static_cast<int>(ending.signal.value_or(0));
      return fmt::format("Killed by signal {} ({})", signal, describe_signal(signal));
    }
    case Outcome::exited:
      if (!ending.exit_code) return "Ended, with an unknown exit code";
      return describe_exit_code(*ending.exit_code);
    case Outcome::lost:
      break;
  }
  return "Lost (a freeze, a power cut, or lowtide was killed too)";
}

std::string brief_outcome(const Ending& ending) {
  return ending.outcome == Outcome::lost ? "Lost" : describe_outcome(ending);
}

std::string name_limit(LimitSource source, Bytes size) {
  if (source == LimitSource::flag) return "the --limit of " + format_size(size);
  return (source == LimitSource::machine ? "the machine's " : "the container's ") +
         format_size(size);
}

std::string describe_alarm(const Alarm& alarm) {
  if (alarm.stall_percent) {
    return fmt::format("It spent {:.0f}% of its time waiting for memory.", *alarm.stall_percent);
  }
  const char* limit =
      alarm.threat == Threat::cgroup ? "the container's limit" : "the machine's size";
  if (alarm.threat == Threat::commit) limit = "the limit of RAM and the page file";
  if (alarm.threat == Threat::flag) limit = "--limit";
  if (alarm.threat == Threat::cgroup_high) {
    limit = "the container's `memory.high`, where the job slows to a crawl";
  }
  auto text = fmt::format("{} was left below {}, and a save or a spike may need {}.",
                          format_size(alarm.headroom), limit, format_size(alarm.reserve));
  if (alarm.rate < MiB) return text;
  return text + fmt::format(" Memory grew {} per second, and stopping may take {}.",
                            format_size(alarm.rate), format_duration(alarm.lead_time));
}

}  // namespace lowtide
