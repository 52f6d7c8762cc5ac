#include "report/findings/causes/causes.h"
#include "report/findings/phrases.h"

// The sentences of --watch-inputs.
namespace lowtide {
namespace {

const char* phase_of(const ModuleCall& call) {
  return call.in_validation ? "validation" : "training";
}

std::string format_range(const InputRange& range) {
  return fmt::format("{:.3g} to {:.3g}", range.low, range.high);
}

std::string format_lines(const ModuleCall& call) {
  if (!call.line) return "an unknown line";
  return fmt::format("`{}`{}", *call.line, call.caller ? " (from `" + *call.caller + "`)" : "");
}

void write_range(FindingWriter& out, const InputRange& range,
                 const std::optional<std::string>& source) {
  out.evidence("In {}, `{}` had a mean of {:.2g} over {}.{}", phase_of(range.call), range.argument,
               range.mean, format_count(range.calls, "measured call"),
               source ? " The line is `" + *source + "`." : "");
}

}  // namespace

void write(FindingWriter& out, const evidence::InputMismatch& mismatch) {
  const InputRange& training = mismatch.training;
  const InputRange& validation = mismatch.validation;
  out.summary("`{}` gets values of {} in training, at {}, but {} in validation, at {}.",
              training.call.module, format_range(training), format_lines(training.call),
              format_range(validation), format_lines(validation.call));
  write_range(out, training, mismatch.training_source);
  write_range(out, validation, mismatch.validation_source);
  if (mismatch.is_copy) out.evidence("Validation calls a second copy of the module.");
  if (mismatch.blames_training) out.evidence("Another line of training agrees with validation.");
  out.remedy("Scale the data in the same way for both lines.");
}

void write(FindingWriter& out, const evidence::NanValues& values) {
  const NanCall& nan = values.nan;
  out.summary("`{}` returned NaN in {} after {}, at {}.", nan.call.module, phase_of(nan.call),
              format_count(nan.steps, "step"), format_lines(nan.call));
  if (nan.argument) {
    out.summary("Its input `{}` was already NaN or infinite.", *nan.argument);
    out.remedy("Check the data that reaches that line, and how it is scaled.");
  } else if (nan.in_weights) {
    out.summary("Its weights are NaN or infinite.");
    out.remedy("Check the loss and the gradients of the steps before, and the learning rate.");
    out.setting("Lower the learning rate, or use bf16 in place of fp16.");
  } else {
    out.evidence("Its weights and floating-point inputs were finite.");
    out.remedy("`lowtide.watch_inputs(module)` names the first layer that gives NaN.");
  }
  if (nan.finite) {
    out.summary("In {}, at {}, it had given ordinary numbers.", phase_of(*nan.finite),
                format_lines(*nan.finite));
  }
}

}  // namespace lowtide
