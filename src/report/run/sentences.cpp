#include "report/run/sentences.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "platform/signals.h"
#include "report/findings/phrases.h"

namespace lowtide {
namespace {

std::string describe_limit(const MemoryLimit& limit) {
  const auto size = format_size(limit.bytes);
  if (limit.source == LimitSource::flag) return "the --limit of " + size;
  return (limit.source == LimitSource::cgroup ? "the cgroup's " : "the machine's ") + size;
}

}  // namespace

std::string size_or_unknown(std::optional<Bytes> size) {
  return size ? format_size(*size) : "unknown";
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
      const auto signal = static_cast<int>(ending.signal.value_or(0));
      return fmt::format("Killed by signal {} ({})", signal, describe_signal(signal));
    }
    case Outcome::exited:
      if (!ending.exit_code) return "Ended, with an unknown exit code";
      return fmt::format("Exited with code {}", *ending.exit_code);
    case Outcome::lost:
      break;
  }
  return "Lost (a freeze, a power cut, or lowtide was killed too)";
}

std::string brief_outcome(const Ending& ending) {
  return ending.outcome == Outcome::lost ? "Lost" : describe_outcome(ending);
}

std::string time_and_work(const RunSummary& summary) {
  std::vector<std::string> done;
  for (const char* phase : {"epoch", "validation", "save", "load"}) {
    const auto count = summary.count_of(phase);
    if (count > 0) done.push_back(format_count(count, phase));
  }
  if (const auto steps = summary.steps.value_or(0); steps > 0) {
    done.push_back(format_count(steps, "step"));
  }
  return fmt::format("after {}{}{}", format_duration(summary.duration()), done.empty() ? "" : ": ",
                     fmt::join(done, ", "));
}

std::string ending_sentence(const RunSummary& summary) {
  const auto ending = describe_outcome(summary.ending);
  const bool needs_comma = ending.find(',') != std::string::npos && !ending.ends_with(')');
  return fmt::format("{}{} {}.", ending, needs_comma ? "," : "", time_and_work(summary));
}

std::string peak_context(const RunSummary& summary) {
  if (!summary.peak) return "It ended before its memory could be read";
  const Peak& peak = *summary.peak;
  const bool has_place = peak.place.phase || peak.place.epoch > 0 || summary.last_step;
  auto place = has_place ? format_place(peak.place) : "at " + format_duration(peak.time);
  if (!summary.limit || summary.limit->bytes <= 0) return place;
  const double share = static_cast<double>(peak.bytes) / static_cast<double>(summary.limit->bytes);
  return fmt::format("{:.0f}% of {}, {}", 100 * share, describe_limit(*summary.limit), place);
}

std::string peak_sentences(const RunSummary& summary) {
  auto text = peak_context(summary) + '.';
  if (!summary.peak) return text;
  text = fmt::format("Peak {}, {}", format_size(summary.peak->bytes), text);
  if (summary.gpu_peak) text += fmt::format(" GPU peak {}.", format_size(*summary.gpu_peak));
  if (const auto swap = summary.swap_peak.value_or(0); swap >= MiB) {
    text += fmt::format(" Up to {} more was in swap.", format_size(swap));
  }
  return text;
}

}  // namespace lowtide
