#include "report/wording.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cstring>

#include "monitor/diagnose/wording.h"

namespace lowtide::wording {
namespace {

std::string the_limit(const Limit& limit) {
  const auto size = format_size(limit.bytes);
  switch (limit.source) {
    case LimitSource::cgroup:
      return fmt::format("the cgroup's {}", size);
    case LimitSource::flag:
      return fmt::format("the --limit of {}", size);
    case LimitSource::machine:
      break;
  }
  return fmt::format("the machine's {}", size);
}

}  // namespace

std::string size_if_known(std::optional<Bytes> size) {
  return size ? format_size(*size) : "unknown";
}

std::string outcome(const Ending& ending) {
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
      return fmt::format("Killed by signal {} ({})", signal, ::strsignal(signal));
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
  return ending.outcome == Outcome::lost ? "Lost" : outcome(ending);
}

std::string work_done(const RunSummary& summary) {
  std::vector<std::string> done;
  for (const char* phase : {"epoch", "validation", "save", "load"}) {
    if (const auto count = summary.count_of(phase); count > 0)
      done.push_back(counted(count, phase));
  }
  if (const auto steps = summary.steps.value_or(0); steps > 0) {
    done.push_back(counted(steps, "step"));
  }
  return fmt::format("{}", fmt::join(done, ", "));
}

std::string how_it_ended(const RunSummary& summary) {
  const auto ending = outcome(summary.ending);
  const bool has_open_aside = ending.find(',') != std::string::npos && !ending.ends_with(')');
  const auto work = work_done(summary);
  return fmt::format("{}{} after {}{}.", ending, has_open_aside ? "," : "",
                     format_duration(summary.duration()), work.empty() ? "" : ": " + work);
}

std::string share_and_place(const RunSummary& summary) {
  if (!summary.peak) return "It ended before its memory could be read";
  const Peak& peak = *summary.peak;
  const bool has_place = peak.place.phase || peak.place.epoch > 0 || summary.last_step;
  auto place = has_place ? in_place(peak.place) : "at " + format_duration(peak.time);
  if (!summary.limit || summary.limit->bytes <= 0) return place;
  const double share = static_cast<double>(peak.bytes) / static_cast<double>(summary.limit->bytes);
  return fmt::format("{:.0f}% of {}, {}", 100 * share, the_limit(*summary.limit), place);
}

std::string the_peak(const RunSummary& summary) {
  auto text = share_and_place(summary) + '.';
  if (!summary.peak) return text;
  text = fmt::format("Peak {}, {}", format_size(summary.peak->bytes), text);
  if (summary.gpu_peak) text += fmt::format(" GPU peak {}.", format_size(*summary.gpu_peak));
  if (const auto swap = summary.swap_peak.value_or(0); swap >= MiB) {
    text += fmt::format(" Up to {} more was in swap.", format_size(swap));
  }
  return text;
}

std::string headline(const Verdict& verdict) {
  if (!verdict.window && verdict.findings.empty()) return "Too short to judge";
  const auto problems = std::ranges::count(verdict.findings, Severity::problem, &Finding::severity);
  const auto notes = std::ssize(verdict.findings) - problems;
  if (problems == 0) return "No problem found";
  return counted(problems, "problem") + (notes > 0 ? " and " + counted(notes, "note") : " found");
}

std::string absence_of_growth(const RunSummary& summary, const Verdict& verdict) {
  if (verdict.has_problem()) return {};
  const bool something_grows = std::ranges::any_of(verdict.findings, [](const Finding& note) {
    return note.bytes_per_epoch || note.bytes_per_second;
  });
  if (something_grows) return {};
  if (!verdict.window) return "The run is too short to tell whether memory grows.";
  const Window& window = *verdict.window;
  const bool few_epochs = !window.by_epoch && summary.count_of("epoch") > 1;
  return fmt::format("{}No steady growth: the total went from {} to {} over {}.",
                     few_epochs ? "There are too few epochs to compare. " : "",
                     format_size(window.rows.front().usage.total()),
                     format_size(window.rows.back().usage.total()), window.describe());
}

std::string whereabouts(const Finding& finding) {
  const auto node = finding.node ? fmt::format("node {}", *finding.node) : "";
  if (!finding.rank) return node.empty() ? "" : ", on " + node;
  return fmt::format(", on rank {}{}{}", *finding.rank, node.empty() ? "" : " of ", node);
}

}  // namespace lowtide::wording
