#pragma once

#include <deque>

#include "monitor/summary/run_summary.h"

/// Which of the things that befell a job ended it. An `ending` here has the time of the job's end.
namespace lowtide {

bool was_ended_by_lowtide(const Ending& ending);

/// Whether it ended by a signal, or with a code other than 0.
bool has_failed(const Ending& ending);

/// Whether that signal ended the first process or, by a shell's exit code, a child of it.
bool points_to(const Ending& ending, int signal);

/// The first of the kills that came last. Null if there were none.
const OomKill* last_kill(const std::deque<OomKill>& kills);

/// The messages of the exceptions that led up to the job's failure, earliest first.
std::vector<const ProbeMessage*> last_failures(const RunSummary& summary, const Ending& ending);

/// Whether the type, the message or a cause of the exception has any of these, in lower case.
bool mentions(const ProbeMessage& message, std::initializer_list<std::string_view> phrases);

/// Whether the exception is what a process raises when another has gone.
bool follows_from_another(const ProbeMessage& message);

bool is_gpu_oom(const ProbeMessage& message);

/// `oom_killed` or `gpu_oom` if the clues prove it, and otherwise the outcome as it was.
Outcome settle(const RunSummary& summary, const Ending& ending);

}  // namespace lowtide
