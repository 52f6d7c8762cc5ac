#pragma once

#include <initializer_list>
#include <string_view>
#include <vector>

#include "monitor/summary/run_summary.h"

/// Decides which kill or exception ended a job. The `time` of an `ending` here must be when the job
/// ended.
namespace lowtide {

bool was_ended_by_lowtide(const Ending& ending);

/// Whether the job ended by a signal, or with a code other than 0.
bool has_failed(const Ending& ending);

/// Whether `signal` ended the first process or, going by a shell's exit code, a child of it.
bool was_ended_by_signal(const Ending& ending, int signal);

/// The messages with the exceptions that led to the job's failure, earliest first.
std::vector<const ProbeMessage*> last_failures(const RunSummary& summary, const Ending& ending);

/// Whether the exception's type, message or causes contain any of the lower-case `phrases`.
bool mentions(const ExceptionInfo& failure, std::initializer_list<std::string_view> phrases);
bool mentions(const ProbeMessage* message, std::initializer_list<std::string_view> phrases);

/// Whether the exception is of a kind that a process raises because another process has died.
bool is_secondary_failure(const ProbeMessage* message);

bool is_gpu_oom(const ProbeMessage* message);

/// Whether the exception says that an allocation failed. A GPU's OOM says so too.
bool is_refused_allocation(const ProbeMessage* message);

/// From torch's "tried to allocate 123 bytes", or NumPy's "Unable to allocate 1.5 GiB".
std::optional<Bytes> refused_size(const ExceptionInfo& failure);

/// The GPU OOM, if the job caught one and then exited with an error code but no exception.
const GpuFailure* caught_fatal_gpu_oom(const RunSummary& summary, const Ending& ending);

/// `oom_killed` or `gpu_oom` if the records prove it, and otherwise `ending.outcome`.
Outcome classify_outcome(const RunSummary& summary, const Ending& ending);

}  // namespace lowtide
