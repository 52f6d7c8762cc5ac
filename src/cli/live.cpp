#include <fmt/format.h>

#include <algorithm>
#include <cstdlib>

#include "base/error.h"
#include "cli/commands.h"
#include "cli/console.h"
#include "monitor/runs/followed_run.h"
#include "platform/clock.h"
#include "platform/signals.h"
#include "platform/terminal.h"
#include "report/live/live_view.h"
#include "report/render/render.h"

namespace lowtide::cli {
namespace {

constexpr std::string_view erase_below = "\r\x1b[J";

/// A script may start `lowtide run` and `lowtide live` together.
fs::path await_run(const std::optional<fs::path>& given) {
  constexpr Seconds patience = 5;
  for (const auto waited = Stopwatch::wall();;) {
    try {
      auto run = find_run(given);
      const auto recordings = recordings_in(run);
      // The latest run has ended, but a newer one may be starting.
      const bool may_be_old = !given && !recordings.empty() && !is_locked(recordings.front());
      if (!may_be_old || waited.elapsed() > 1) return run;
    } catch (const Error&) {
      if (waited.elapsed() > patience) throw;
    }
    wait_for_events({EventSource::none}, 0.1);
  }
}

/// Nothing unless stdout obeys escape sequences.
std::optional<TerminalSize> screen_size() {
  const char* kind = std::getenv("TERM");  // NOLINT(concurrency-mt-unsafe): there is one thread
  auto size = kind != nullptr && std::string_view(kind) == "dumb" ? std::nullopt : stdout_size();
  if (size && (size->columns == 0 || size->rows == 0)) size = {text_columns, 24};
  return size;
}

/// Updates the run, and returns a pause that keeps the cost under 0.5% of a core. Nothing once the
/// run has ended.
std::optional<Seconds> update(FollowedRun& run) {
  const auto cpu_time = Stopwatch::cpu();
  if (!run.update()) return std::nullopt;
  return std::clamp(cpu_time.elapsed() * 200, 0.5, 5.0);
}

void follow_in_lines(FollowedRun& run) {
  live::Narrator narrator;
  for (std::optional<Seconds> pause = 0.5; pause; pause = update(run)) {
    print_result(narrator.new_events(run));
    print_result(narrator.new_status_lines(run));
    wait_for_events({EventSource::none}, *pause);
  }
  print_result(narrator.new_events(run) + '\n');
}

/// The cursor rests at the top of the status block, so a redraw erases nothing else, even after a
/// resize or Ctrl-Z. No mode of the terminal is changed. Returns the signal that cut it short.
std::optional<int> follow_on_screen(FollowedRun& run, TerminalSize size) {
  const SignalListener signals;  // a resize is an event too
  live::Narrator narrator;
  for (std::optional<Seconds> pause = 0.5; pause; pause = update(run)) {
    const auto request = signals.next_exit_request();
    size = screen_size().value_or(size);
    // The last column and the last row stay empty, so that nothing wraps or scrolls out of reach.
    const auto block = live::status_block(run, size.columns - 1, size.rows - 1);
    const auto text = std::string(erase_below) + narrator.new_events(run) + block;
    if (request && !(request->is_ignored && request->from_terminal)) {
      std::ignore = write_stdout(text);  // the terminal may have hung up
      return request->signal;
    }
    const auto rows = std::ranges::count(block, '\n');
    print_result(rows == 0 ? text : fmt::format("{}\x1b[{}A", text, rows));
    wait_for_events({signals.events()}, *pause);
  }
  print_result(std::string(erase_below) + narrator.new_events(run) + '\n');
  return std::nullopt;
}

}  // namespace

int execute(const LiveCommand& command) {
  FollowedRun run(await_run(command.folder));
  if (run.update()) {
    if (const auto size = screen_size(); !size) {
      follow_in_lines(run);
    } else if (const auto signal = follow_on_screen(run, *size)) {
      if (signal == sigint) pass_on_ctrl_c();
      return exit_code::signal_base + *signal;
    }
  }
  const auto ended = run.finish(print_read_problem);
  write_report([](std::string_view text) { print_result(text); }, Format::text, ended.summary,
               ended.diagnosis);
  return 0;
}

}  // namespace lowtide::cli
