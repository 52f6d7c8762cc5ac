#pragma once

#include <map>
#include <optional>
#include <string>

#include "monitor/policy/job_policy.h"
#include "monitor/policy/stop_policy.h"
#include "monitor/sampling/run_log.h"
#include "monitor/sampling/sampler.h"
#include "monitor/supervise/job_events.h"

namespace lowtide {

/// Takes the readings that JobPolicy wants, and carries out its decisions.
class JobController {
 public:
  JobController(StopConditions conditions, Sampler& sampler, RunLog& run_log,
                DescribeEvent describe)
      : policy_(conditions), sampler_(sampler), run_log_(run_log), describe_(std::move(describe)) {}

  /// `awaits_census` briefly delays the end of a job that is over --limit.
  void update(bool awaits_census);

  /// Call it before the sender gets its reply.
  void on_message(const ProbeMessage& message);
  [[nodiscard]] ProbeReply reply_to(const ProbeMessage& message) const;

  /// lowtide has been sent SIGTERM. The job's trainers may outlive its first process as they save.
  void on_sigterm() { policy_.on_sigterm(); }
  [[nodiscard]] bool is_awaiting_rescue() const { return policy_.is_awaiting_rescue(read_state()); }

  /// Nothing unless lowtide is the reason that the job ends.
  [[nodiscard]] std::optional<Outcome> outcome() const { return policy_.outcome(); }

 private:
  [[nodiscard]] JobState read_state() const;
  JobState read_exact_state();
  Writing detect_writing(Seconds now);
  [[nodiscard]] std::string files_being_saved(Writing writing) const;
  void signal_listeners(const JobState& job);
  void for_each_live_process(void (*action)(Pid)) const;

  JobPolicy policy_;
  SaveDetector save_detector_;
  Sampler& sampler_;
  RunLog& run_log_;
  DescribeEvent describe_;
  std::map<Pid, std::string> save_paths_;  // of the saves in progress
};

}  // namespace lowtide
