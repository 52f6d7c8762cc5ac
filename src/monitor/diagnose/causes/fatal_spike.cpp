#include <algorithm>
#include <array>

#include "monitor/diagnose/causes/causes.h"

// The detector of why a job ran out of RAM, where no other has found the reason.
namespace lowtide {
namespace {

Cause cause_of(const LastClimb& climb) {
  const bool is_training = climb.steps > 0;
  if (climb.phase == "save" || climb.activity == Activity::save) return Cause::save_spike;
  if (climb.activity == Activity::model) return Cause::fatal_spike;
  if (climb.phase == "load" || climb.activity == Activity::load) return Cause::load_spike;
  if (climb.phase == "validation" && is_training) return Cause::validation_spike;
  if (climb.activity == Activity::optimizer) return Cause::training_state;
  const bool is_in_step =
      climb.activity == Activity::backward || (climb.activity == Activity::forward && is_training);
  return is_in_step ? Cause::activations : Cause::fatal_spike;
}

/// Whether the finding describes the last climb itself, or holds so much memory that the climb was
/// only the last straw.
bool accounts_for(const Finding& finding, const LastClimb& climb) {
  if (finding.on_gpu || finding.cause == Cause::file_cache) return false;
  const bool is_problem = finding.severity == Severity::problem;
  if (!finding.growth && !finding.census_growth) {
    const bool is_recent = finding.to >= climb.from &&
                           (finding.from >= climb.from - 1 || finding.cause == Cause::step_spike);
    return (is_recent && finding.bytes >= climb.bytes / 4) ||
           (is_problem && finding.bytes >= (climb.stack.empty() ? 1 : 4) * climb.bytes);
  }
  // Joining or copying what a leak has gathered is a second mistake, on another line.
  const bool doubles_it =
      makes_a_copy(climb.activity) && climb.to - climb.from < (finding.to - finding.from) / 4;
  const bool is_same_rise = finding.to > (climb.from + climb.to) / 2 && !climb.was_refused &&
                            !doubles_it && finding.bytes >= climb.bytes / 3;
  const bool has_levelled_off = finding.census_growth && finding.census_growth->has_levelled_off;
  return is_same_rise || (is_problem && !has_levelled_off && finding.bytes >= 4 * climb.bytes);
}

/// Null unless a checkpoint that is waiting for its model has left no room to build it.
Finding* add_waiting_checkpoint(DiagnosisContext& context, const LastClimb& climb) {
  const auto holder = std::ranges::max_element(climb.holders, {}, &Holder::checkpoint);
  if (climb.activity != Activity::model || climb.steps > 0 || holder == climb.holders.end() ||
      !context.is_large(holder->checkpoint)) {
    return nullptr;
  }
  std::erase_if(context.findings, [&](const Finding& finding) {
    // Until a variable has the model, no census can account for its growth.
    const bool is_of_model = finding.growth && !finding.holder && !finding.on_gpu;
    return finding.cause == Cause::load_spike || is_of_model ||
           (holder->path && finding.holder == holder->path);
  });
  Finding& finding =
      context.add(evidence::BuiltBesideCheckpoint{}, holder->checkpoint, climb.from, climb.to);
  finding.rank = climb.rank;
  finding.holder = holder->path;
  return &finding;
}

}  // namespace

void explain_last_climb(DiagnosisContext& context) {
  const auto climb = LastClimb::of(context.summary);
  if (!climb) return;
  for (Finding& finding : context.findings) {
    if (!finding.growth || finding.on_gpu || climb->was_refused) continue;
    finding.growth->forecast.reset();  // the limit has been reached
    finding.time_to_limit.reset();
  }
  // A Transient finding says only that memory rose and fell again, and this time it did not fall.
  std::erase_if(context.findings, [&](const Finding& finding) {
    return std::holds_alternative<evidence::Transient>(finding.evidence) &&
           finding.to >= climb->from && !climb->stack.empty();
  });
  Finding* const waiting = add_waiting_checkpoint(context, *climb);
  Finding* main = waiting;
  const auto strength = [](const Finding& finding) {
    return std::pair(finding.cause != Cause::unexplained_growth, finding.bytes);
  };
  for (Finding& finding : context.findings) {
    if (waiting != nullptr || !accounts_for(finding, *climb)) continue;
    if (main == nullptr || strength(finding) > strength(*main)) main = &finding;
  }
  const bool follows_leak =
      main == nullptr && std::ranges::any_of(context.findings, [&](const Finding& leak) {
        return leak.growth && !leak.on_gpu && leak.bytes >= climb->bytes;
      });
  if (main == nullptr) {
    main =
        &context.add(evidence::FatalSpike{cause_of(*climb)}, climb->bytes, climb->from, climb->to);
    main->rank = climb->rank;
    main->holder = climb->grown_holder;
    if (climb->stack.empty()) main->confidence = Confidence::likely;
  }
  main->severity = Severity::problem;
  main->is_main_cause = !follows_leak;
  main->last_climb = climb;
  // The line at which a slow leak reached the limit need have nothing to do with it.
  if (!main->location && !main->growth) main->location = climb->location;
}

}  // namespace lowtide
