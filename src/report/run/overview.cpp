#include <fmt/format.h>
#include <fmt/ranges.h>

#include "base/shell.h"
#include "report/findings/cause_text.h"
#include "report/findings/phrases.h"
#include "report/render/render.h"
#include "report/run/run_report.h"

// The command, how it ended, and its peaks.
namespace lowtide {
namespace {

/// "after 12 s: 3 epochs, 90 steps"
std::string time_and_work(const RunSummary& summary) {
  std::vector<std::string> done;
  for (const std::string phase : {"epoch", "validation", "save", "load"}) {
    const auto count = summary.count_of(phase);
    if (count > 0 && phase == "validation" && !summary.wording().has_validations) {
      done.push_back(count == 1 ? "1 loader pass" : fmt::format("{} loader passes", count));
    } else if (count > 0) {
      done.push_back(format_count(count, phase));
    }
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

/// "4% of the container's 28.0 GiB, in epoch 3"
std::string peak_context(const RunSummary& summary) {
  if (!summary.peak) return "It ended before its memory could be read";
  const Peak& peak = *summary.peak;
  const Place shown = reworded(peak.place, summary.wording());
  const bool has_place = shown != Place{} || summary.last_step;
  const auto place = has_place ? format_place(shown) : "at " + format_duration(peak.time);
  auto share = share_of_limit(summary);
  if (summary.limit && summary.limit->source == LimitSource::cgroup_high) {
    share += " (memory.high, which throttles and does not kill)";
  }
  return share.empty() ? place : share + ", " + place;
}

std::string peak_sentences(const RunSummary& summary) {
  auto text = peak_context(summary) + '.';
  if (!summary.peak) return text;
  text = fmt::format("Peak {}, {}", format_size(summary.peak->bytes), text);
  if (const auto gpu = summary.gpu.peak()) text += fmt::format(" GPU peak {}.", format_size(*gpu));
  if (const auto swap = summary.swap_peak.value_or(0); swap >= MiB) {
    text += fmt::format(" Up to {} more was in swap.", format_size(swap));
  }
  if (const auto commit = summary.commit_peak; commit > summary.peak->bytes / 4 * 5) {
    text += fmt::format(" Up to {} was committed.", format_size(commit.value_or(0)));
  }
  return text;
}

}  // namespace

std::string share_of_limit(const RunSummary& summary) {
  if (!summary.peak || !summary.limit || summary.limit->bytes <= 0) return {};
  const MemoryLimit& limit = *summary.limit;
  const double share = static_cast<double>(summary.peak->bytes) / static_cast<double>(limit.bytes);
  return fmt::format("{:.0f}% of {}", 100 * share, name_limit(limit.source, limit.bytes));
}

bool ended_badly(const Ending& ending) {
  if (ending.outcome == Outcome::running || ending.outcome == Outcome::stopped) return false;
  return ending.outcome != Outcome::exited || ending.exit_code.value_or(0) != 0;
}

Overview terminal_overview(const RunSummary& summary) {
  const auto command = fmt::format("{}", fmt::join(summary.header.command, " "));
  return {{excerpt(command, text_columns - 2)},  // after "$ "
          {{"Ending", ending_sentence(summary)}, {"Memory", peak_sentences(summary)}}};
}

Overview issue_overview(const RunSummary& summary) {
  return {
      {shell_join(summary.header.command, summary.header.os)},
      {{"Ending", ending_sentence(summary)},
       {"Memory", peak_sentences(summary)},
       {.label = "OOM kills", .value = describe_oom_kills(summary), .style = TextStyle::prose}}};
}

Overview page_overview(const RunSummary& summary) {
  Overview overview{.commands = {shell_join(summary.header.command, summary.header.os)}};
  auto& facts = overview.facts;
  facts.push_back({.label = "Outcome",
                   .value = describe_outcome(summary.ending),
                   .detail = time_and_work(summary),
                   .is_problem = ended_badly(summary.ending)});
  facts.push_back({"Peak memory", summary.peak ? format_size(summary.peak->bytes) : "Unknown",
                   peak_context(summary)});
  if (const auto gpu = summary.gpu.peak()) {
    facts.push_back({"GPU peak", format_size(*gpu), "over all devices"});
  }
  if (const auto swap = summary.swap_peak.value_or(0); swap >= MiB) {
    facts.push_back({"Swap peak", format_size(swap), "beside the total"});
  }
  return overview;
}

}  // namespace lowtide
