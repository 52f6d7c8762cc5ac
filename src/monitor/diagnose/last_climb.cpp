#include "monitor/diagnose/last_climb.h"

#include <algorithm>
#include <cstdlib>
#include <ranges>
#include <span>

#include "base/text.h"
#include "monitor/diagnose/explanation.h"
#include "monitor/summary/outcome.h"

namespace lowtide {
namespace {

constexpr Seconds max_pause_in_climb = 3;
constexpr Seconds max_lag = 0.5;
constexpr Bytes min_statement_bytes = 32 * MiB;
constexpr std::size_t max_holders_shown = 5;

bool was_oom_killed(const Explanation& explanation) {
  return explanation.fatal && (explanation.kill || explanation.cause == EndingCause::kernel_oom);
}

/// The job's own line. A function that has already built the live model is not to blame for a
/// second one, so its caller's line is given.
std::optional<std::string> location_in(std::span<const StackFrame> stack, std::int64_t steps,
                                       std::span<const Height> history) {
  const Activity activity = activity_of(stack);
  const auto was_in_set_up = [&](const StackFrame& frame) {
    return std::ranges::any_of(history, [&](const Height& earlier) {
      return earlier.steps == 0 &&
             std::ranges::count(earlier.stack, frame.line, &StackFrame::line) > 0;
    });
  };
  std::optional<std::string> innermost;
  for (const StackFrame& frame : std::views::reverse(stack)) {
    if (frame.library) continue;
    if (!innermost) innermost = frame.line;
    const bool builds_again = activity == Activity::model && steps > 0 && was_in_set_up(frame);
    if (!builds_again && !is_part_of_callers_statement(frame)) return frame.line;
  }
  return innermost;
}

/// The job's total at the foot of the rise that was under way at `time`, but not before `earliest`.
CompactSample foot_of_rise(const RunSummary& summary, Seconds time, Seconds earliest) {
  const auto samples = summary.by_time.samples();
  auto foot = std::ranges::lower_bound(samples, time, {}, &CompactSample::time);
  if (foot == samples.begin()) return {};
  --foot;
  while (foot != samples.begin() && std::prev(foot)->time >= earliest &&
         std::prev(foot)->steps == foot->steps &&
         std::prev(foot)->usage.total() < foot->usage.total() - (4 * MiB)) {
    --foot;
  }
  return *foot;
}

/// Whether `last` is near the job's peak, in time or else in size. A job that is short of memory
/// may stall for long before it is killed, and the probe cannot report while native code holds the
/// interpreter's lock.
bool saw_the_end(const Height& last, const RunSummary& summary) {
  const Peak peak = summary.peak.value_or(Peak{});
  if (last.time >= peak.time - (2 * max_lag)) return true;
  Bytes total = std::max(foot_of_rise(summary, last.time, last.time).usage.total(), last.level);
  for (const Sample& sample : summary.ending_records.last_samples) {
    if (sample.time <= last.time + max_lag) total = std::max(total, sample.usage.total());
  }
  return last.steps == summary.steps.value_or(0) &&
         peak.bytes <= total + std::max(min_statement_bytes, peak.bytes / 16);
}

/// The heights of the process that was climbing at the end: the victim's, or the largest's.
std::span<const Height> climbing_process(const RunSummary& summary, std::optional<Pid> victim) {
  std::span<const Height> found;
  for (const auto& [pid, heights] : summary.censuses.heights()) {
    const Height& last = heights.back();
    const bool is_current = saw_the_end(last, summary);
    if (is_current && pid == victim) return heights;
    if (is_current && (found.empty() || last.level > found.back().level)) found = heights;
  }
  return found;
}

const Census* last_census_of(const RunSummary& summary, Pid pid, Seconds until) {
  const auto& histories = summary.censuses.of_trainers();
  const auto history = histories.find(pid);
  return history == histories.end() ? nullptr : history->second.latest(until);
}

/// Of the variables in `census` that hold `bytes`, the line of the last one to be assigned before
/// the job's `line`, in the same file.
std::optional<std::string> assignment_before(std::string_view line, Bytes bytes,
                                             const Census* census) {
  const auto file = line.substr(0, line.rfind(':') + 1);
  const auto number_in = [&](std::string_view other) {
    return other.starts_with(file) ? parse_integer(other.substr(file.size())).value_or(0) : 0;
  };
  std::optional<std::string> found;
  for (const Holder& holder :
       census ? std::span(census->holdings.holders) : std::span<const Holder>()) {
    const auto number = number_in(holder.line.value_or(""));
    const bool is_later = number > number_in(found.value_or("")) && number <= number_in(line);
    if (is_later && holder.bytes >= bytes / 2) found = holder.line;
  }
  return found;
}

/// For an idle height in a loop: the last one that caught the same call at work.
std::optional<std::size_t> work_in_same_loop(std::span<const Height> heights, std::size_t at) {
  const auto& idle = heights[at].stack;
  const auto callers = std::span(idle).first(idle.size() - 1);
  if (std::ranges::none_of(idle, &StackFrame::in_loop)) return std::nullopt;
  while (at-- > 0) {
    const auto& stack = heights[at].stack;
    const bool is_same_call = stack.size() >= idle.size() &&
                              stack[callers.size()].function == idle.back().function &&
                              std::ranges::equal(callers, std::span(stack).first(callers.size()),
                                                 {}, &StackFrame::line, &StackFrame::line);
    if (!is_same_call || std::ranges::none_of(stack, &StackFrame::in_loop)) break;
    if (!is_idle(stack)) return at;
  }
  return std::nullopt;
}

/// The line that added the memory of height number `at`. A brief call may be over by the time that
/// the probe looks, but a line that sleeps or prints is never the one.
std::optional<std::string> location_of(std::span<const Height> heights, std::size_t at,
                                       const Census* census) {
  // The bound ends a search that would go round between two heights.
  for (std::size_t tries = 0; tries <= heights.size(); ++tries, census = nullptr) {
    const Height& height = heights[at];
    const std::span stack = height.stack;
    auto location = location_in(stack, height.steps, heights);
    if (!location || !is_idle(stack)) return location;
    if (const auto work = work_in_same_loop(heights, at)) {
      at = *work;
      continue;
    }
    const Bytes rise = height.level - (at > 0 ? heights[at - 1].level : 0);
    if (auto assignment = assignment_before(*location, rise, census)) return assignment;
    const bool follows = at > 0 && heights[at - 1].time >= height.time - max_lag;
    if (!follows || heights[at - 1].importing) {
      if (!is_own_line_idle(stack)) return location;
      return location_in(stack.first(stack.size() - 1), height.steps, heights);
    }
    --at;
  }
  return std::nullopt;
}

/// The heights that one of the job's lines reached in a row.
struct Statement {
  std::size_t first = 0;
  std::size_t last = 0;
  std::optional<std::string> location;
  Bytes bytes = 0;
};

std::vector<Statement> statements_in_climb(std::span<const Height> heights, const Census* census) {
  std::vector<Statement> statements;  // the latest first
  for (std::size_t at = heights.size(); at-- > 0;) {
    const Height& height = heights[at];
    const auto location = location_of(heights, at, census);
    const bool is_same = !statements.empty() && statements.back().location == location;
    if (height.steps != heights.back().steps) break;
    if (!statements.empty() && !is_same &&
        (height.importing || height.time < heights[at + 1].time - max_pause_in_climb)) {
      break;
    }
    if (!is_same) statements.push_back({.last = at, .location = location});
    statements.back().first = at;
    statements.back().bytes += height.level - (at > 0 ? heights[at - 1].level : 0);
  }
  return statements;
}

/// Blames the last statement that added much, and not a last straw after it.
void read_heights(LastClimb& climb, std::span<const Height> heights, const RunSummary& summary) {
  const auto statements =
      statements_in_climb(heights, last_census_of(summary, heights.back().pid, summary.duration()));
  const Bytes most = std::ranges::max(statements, {}, &Statement::bytes).bytes;
  const Bytes enough = std::min(most, std::max(most / 8, min_statement_bytes));
  const auto blamed = std::ranges::find_if(
      statements, [&](const Statement& statement) { return statement.bytes >= enough; });
  const Height& first = heights[blamed->first];
  const Height& last = heights[blamed->last];
  const Seconds earliest = blamed->first > 0 ? heights[blamed->first - 1].time : 0;
  // A load that reached no new height is no part of the statement that follows it.
  const Census* census = last_census_of(summary, first.pid, first.time);
  const bool follows_load = census != nullptr && census->holdings.moment == "load" &&
                            census->holdings.line != blamed->location && !first.place.phase;
  const CompactSample foot =
      foot_of_rise(summary, first.time, std::max(earliest, follows_load ? census->time : 0));

  climb.from = std::max(foot.time, first.time - max_pause_in_climb);  // late samples are sparse
  climb.level_before = foot.usage.total();
  if (blamed->first > 0 && first.time - earliest < max_pause_in_climb) {
    // The samples are too far apart to tell two statements in a row from each other.
    const Bytes since = heights.back().level - heights[blamed->first - 1].level;
    const Height& before = heights[blamed->first - 1];
    if (before.steps == first.steps && before.time >= foot.time) {
      climb.level_before = std::max(climb.level_before, std::min(before.level, climb.peak - since));
    }
  }
  climb.bytes = climb.peak - climb.level_before - (heights.back().level - last.level);
  climb.rank = last.rank;
  climb.steps = last.steps;
  climb.phase = last.place.phase;
  std::size_t at = blamed->last;
  while (at > blamed->first && is_idle(heights[at].stack)) --at;
  const Height& at_work = heights[at];
  climb.activity = activity_of(at_work);
  climb.stack = at_work.stack;
  climb.location = blamed->location;
}

void read_holders(LastClimb& climb, const Census& census, const RunSummary& summary) {
  const auto in_ram = [](const Holder& holder) { return holder.bytes + holder.shared; };
  climb.census_time = census.time;
  const bool builds_model = census.holdings.origin && census.holdings.origin->builds_model;
  if (builds_model && is_idle(climb.stack) && climb.activity == Activity::unknown) {
    climb.activity = Activity::model;
  }
  climb.holders = census.holdings.holders;
  std::erase_if(climb.holders,
                [&](const Holder& holder) { return in_ram(holder) < climb.peak / 100; });
  std::ranges::sort(climb.holders, std::greater{}, in_ram);
  climb.holders.resize(std::min(climb.holders.size(), max_holders_shown));

  const Census* before = last_census_of(summary, census.pid, climb.from);
  for (const Holder& holder : climb.holders) {
    const bool is_known = before != nullptr || (holder.line && holder.line == climb.location);
    const Bytes added = in_ram(holder) - value_in(before, holder, in_ram);
    // The parts of a concatenation are new too, but are not what it makes.
    const bool fits = added >= climb.bytes / 2 && added <= climb.bytes + (climb.bytes / 4);
    if (is_known && fits && !climb.was_refused && !climb.grown_holder) {
      climb.grown_holder = holder.path;
    }
  }
}

void read_refusal(LastClimb& climb, const Explanation& explanation, const RunSummary& summary) {
  const ExceptionInfo failure = explanation.failure.value_or(ExceptionInfo{});
  const Victim victim = explanation.victim.value_or(Victim{});
  climb.was_refused = true;
  climb.refused = refused_size(failure);
  climb.from = climb.to = explanation.failure_time;
  climb.level_before = summary.last_sample ? summary.last_sample->usage.total() : 0;
  climb.bytes = climb.refused.value_or(0);
  climb.rank = victim.rank;
  climb.steps = summary.steps.value_or(0);
  climb.phase = explanation.place.value_or(Place{}).phase;
  climb.location = failure.line;

  const Census* census = last_census_of(summary, victim.pid.value_or(0), summary.duration());
  if (census == nullptr) return;
  read_holders(climb, *census, summary);
  if (census->holdings.moment != "failure") return;
  const auto& heights = summary.censuses.heights();
  const auto own = heights.find(census->pid);
  const auto history = own == heights.end() ? std::span<const Height>() : own->second;
  climb.stack = census->holdings.stack;
  climb.activity = activity_of(climb.stack);
  climb.location = location_in(climb.stack, climb.steps, history);
  if (history.empty() || history.back().time < climb.to - max_pause_in_climb) return;
  LastClimb before = climb;  // the same statement may have been climbing until it was refused
  read_heights(before, history, summary);
  if (before.location != climb.location) return;
  climb.from = before.from;
  climb.level_before = before.level_before;
  climb.bytes = std::min(climb.bytes + std::max<Bytes>(before.bytes, 0), max_bytes);
}

}  // namespace

std::optional<LastClimb> LastClimb::of(const RunSummary& summary) {
  const Outcome outcome = summary.ending.outcome;
  const bool may_have_failed =
      outcome != Outcome::running || !summary.ending_records.cell_failures.empty();
  if (!summary.peak || !may_have_failed) return std::nullopt;
  const Explanation explanation = explain_ending(summary).value_or(Explanation{.fatal = false});
  const auto* exception = std::get_if<evidence::UncaughtException>(&explanation.evidence);
  LastClimb climb{.to = summary.peak->time, .peak = summary.peak->bytes};
  if ((exception != nullptr && exception->is_refused_allocation) ||
      (explanation.cause == EndingCause::commit_limit && explanation.failure)) {
    read_refusal(climb, explanation, summary);
    return climb;
  }
  // A hosted notebook's own monitor kills it near the limit, and leaves no trace.
  const bool died_near_limit = summary.header.notebook && summary.is_short_of_ram() &&
                               explanation.cause == EndingCause::unattributed_kill;
  if (!summary.ran_out_of_ram() && !was_oom_killed(explanation) && !died_near_limit) {
    return std::nullopt;
  }

  const auto heights = climbing_process(summary, explanation.victim.value_or(Victim{}).pid);
  if (heights.empty()) {
    const CompactSample foot = foot_of_rise(summary, climb.to, 0);
    climb.from = foot.time;
    climb.level_before = foot.usage.total();
    climb.bytes = climb.peak - climb.level_before;
  } else {
    read_heights(climb, heights, summary);
  }
  climb.bytes = std::clamp<Bytes>(climb.bytes, 0, climb.peak);
  const auto& trainers = summary.censuses.of_trainers();
  const Pid only_trainer = trainers.size() == 1 ? trainers.begin()->first : 0;
  const Pid pid = heights.empty() ? only_trainer : heights.back().pid;
  if (const Census* census = last_census_of(summary, pid, summary.duration())) {
    read_holders(climb, *census, summary);
  }
  return climb;
}

}  // namespace lowtide
