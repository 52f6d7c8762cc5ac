#pragma once

#include <cstdint>
#include <optional>

#include "monitor/policy/stop_policy.h"
#include "monitor/summary/run_summary.h"

namespace lowtide {

enum class NoRestartReason : std::uint8_t {
  restarts_used_up,
  no_step_taken,
  did_not_resume,
  node_has_left,
  exit_requested,
  launch_failed,
};

/// How far the other nodes of a run are with the attempt that this node has ended.
enum class OtherNodes : std::uint8_t { all_ended, some_running, one_has_left };

/// How long a restart waits for the other nodes: longer than any of them gives a job to shut down.
inline constexpr Seconds rendezvous_timeout = 180;

/// Whether the last attempt ended in the way that --restart is for.
bool wants_restart(const RunSummary& summary, int max_restarts);

/// Why such a job should not be started again after all. Nothing if it should.
std::optional<NoRestartReason> reason_not_to_restart(const RunSummary& summary, int max_restarts,
                                                     OtherNodes others = OtherNodes::all_ended,
                                                     bool exit_requested = false);

/// Whether `message` shows that a restarted job, which lowtide had stopped, is beginning again from
/// where the last attempt began. It would write over that attempt's checkpoints with earlier ones.
bool is_starting_over(const RunSummary& summary, const ProbeMessage& message);

/// `conditions` less the time and the epochs that the last attempt has used.
StopConditions remaining_after(StopConditions conditions, const RunSummary& summary);

}  // namespace lowtide
