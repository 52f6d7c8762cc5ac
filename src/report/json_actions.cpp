#include "report/json_actions.h"

#include "monitor/recording/codec.h"

namespace lowtide::json {
namespace {

Json describe_alarm(const Alarm& alarm) {
  return {{"seconds", seconds(alarm.time)},
          {"threat", name_of(alarm.threat)},
          {"room_bytes", alarm.room},
          {"reserve_bytes", alarm.reserve},
          {"bytes_per_second", alarm.rate},
          {"lead_seconds", seconds(alarm.lead)},
          {"stalled_percent", or_null(alarm.stalled)}};
}

Json describe_rescue(const Actions& actions, const std::string& folder) {
  if (!actions.alarm && actions.rescues.empty()) return nullptr;
  Json rescue{{"alarm", actions.alarm ? describe_alarm(*actions.alarm) : Json()},
              {"by_job", actions.job_stopped_itself()},
              {"files", Json::array()},
              {"fault", nullptr}};
  for (const ProbeMessage& message : actions.rescues) {
    if (!message.rescue) continue;
    if (message.rescue->fault) rescue["fault"] = *message.rescue->fault;
    for (const RescuedFile& file : message.rescue->files) {
      rescue["files"].push_back({{"path", folder + '/' + file.name},
                                 {"role", file.role},
                                 {"class", file.type},
                                 {"bytes", file.bytes},
                                 {"steps", message.steps},
                                 {"rank", or_null(message.rank)}});
    }
  }
  return rescue;
}

}  // namespace

Json describe_attempt(const Attempt& attempt) {
  return {{"outcome", name_of(attempt.ending.outcome)},
          {"exit_code", or_null(attempt.ending.exit_code)},
          {"signal", or_null(attempt.ending.signal)},
          {"started", attempt.started},
          {"seconds", seconds(attempt.duration)},
          {"peak_bytes", or_null(attempt.peak)},
          {"phase_counts", or_null(attempt.counts)},
          {"steps", or_null(attempt.steps)},
          {"rescue", describe_rescue(attempt.actions, attempt.rescue_folder)}};
}

Json describe_actions(const RunSummary& summary) {
  Json fields{{"attempts", Json::array()}, {"fixes", Json::array()}};
  for (const Attempt& attempt : summary.earlier) {
    fields["attempts"].push_back(describe_attempt(attempt));
  }
  fields["attempts"].push_back(describe_attempt(Attempt::of(summary)));
  for (const Fix& fix : fixes_in(summary)) {
    fields["fixes"].push_back({{"action", fix.action},
                               {"count", fix.count},
                               {"bytes", or_null(fix.bytes)},
                               {"seconds", seconds(fix.seconds)},
                               {"detail", or_null(fix.detail)}});
  }
  return fields;
}

}  // namespace lowtide::json
