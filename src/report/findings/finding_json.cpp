#include <cmath>

#include "monitor/recording/codec.h"
#include "report/findings/cause_text.h"
#include "report/run_json.h"

namespace lowtide::json {
namespace {

Json last_climb_json(const LastClimb& climb) {
  Json stack = Json::array();
  for (const StackFrame& frame : climb.stack) {
    stack.push_back({{"line", frame.line},
                     {"function", or_null(frame.function)},
                     {"library", or_null(frame.library)},
                     {"call", or_null(frame.call)}});
  }
  Json holders = Json::array();
  for (const Holder& holder : climb.holders) {
    holders.push_back({{"holder", or_null(holder.path)},
                       {"kind", or_null(holder.kind)},
                       {"bytes", holder.bytes + holder.shared}});
  }
  const bool is_known = climb.activity != Activity::unknown;
  return {{"activity", is_known ? Json(name_of(climb.activity)) : Json()},
          {"refused_bytes", or_null(climb.refused)},
          {"stack", stack},
          {"holders", holders}};
}

Json input_json(const InputRange& range) {
  const auto rounded = [](double value) { return std::round(value * 1000) / 1000; };
  return {{"location", or_null(range.call.line)},
          {"caller", or_null(range.call.caller)},
          {"low", rounded(range.low)},
          {"high", rounded(range.high)}};
}

Json inputs_json(const Finding& finding) {
  const auto* mismatch = std::get_if<evidence::InputMismatch>(&finding.evidence);
  if (mismatch == nullptr) return {};
  return {{"argument", mismatch->training.argument},
          {"training", input_json(mismatch->training)},
          {"validation", input_json(mismatch->validation)}};
}

}  // namespace

Json finding_json(const Finding& finding) {
  const CauseText text = text_of(finding);
  return {{"cause", name_of(finding.cause)},
          {"severity", name_of(finding.severity)},
          {"confidence", name_of(finding.confidence)},
          {"bytes", finding.bytes},
          {"bytes_per_epoch", or_null(finding.bytes_per_epoch)},
          {"bytes_per_second", or_null(finding.bytes_per_second)},
          {"seconds_to_limit", or_null(finding.time_to_limit, seconds)},
          {"rank", or_null(finding.rank)},
          {"node", or_null(finding.node)},
          {"attempt", or_null(finding.attempt)},
          {"holder", or_null(finding.holder)},
          {"device", finding.device},
          {"location", or_null(finding.location)},
          {"source", or_null(finding.source)},
          {"out_of_memory", or_null(finding.last_climb, last_climb_json)},
          {"inputs", inputs_json(finding)},
          {"summary", text.summary},
          {"evidence", text.evidence},
          {"remedy", text.all_remedies()}};
}

}  // namespace lowtide::json
