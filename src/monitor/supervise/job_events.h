#pragma once

#include <functional>
#include <string>
#include <variant>

#include "monitor/diagnose/finding.h"
#include "monitor/policy/restarts.h"
#include "monitor/policy/stop_policy.h"
#include "monitor/recording/records.h"

namespace lowtide {

struct StopEvent {
  StopRemark remark;
  std::string files;  // being saved, joined with " and "; empty if they are unknown
};

struct RestartEvent {
  int restart = 0;  // from 1
  int max_restarts = 0;
};

struct NoRestartEvent {
  NoRestartReason reason;
  int max_restarts = 0;
  std::string launch_error;
};

/// Another node's job still runs, and this node restarts without it.
struct RendezvousTimeout {};

/// What the user is told while the job runs. A Finding is a warning, and an Alarm begins a rescue.
using JobEvent =
    std::variant<Finding, Alarm, StopEvent, RestartEvent, NoRestartEvent, RendezvousTimeout>;

/// Puts an event into words, which the run's log shows and, for some events, records.
using DescribeEvent = std::function<std::string(const JobEvent&)>;

}  // namespace lowtide
