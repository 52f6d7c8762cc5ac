#include "monitor/diagnose/inputs.h"

#include <algorithm>
#include <map>
#include <tuple>

#include "base/value_range.h"

namespace lowtide {
namespace {

using Range = ModuleInputs::Range;
using Ranges = std::vector<Range>;

constexpr std::int64_t min_values = 24;  // fewer may all be positive by chance
constexpr std::size_t max_mismatches = 5;
constexpr double about_one = 1.05;  // 1, with room for rounding and for interpolation's overshoot
constexpr double min_byte_factor = 16;

ValueRange span_of(const Range& range) {
  return {range.low, range.high};
}

bool is_zero_to_one(const Range& range) {
  return span_of(range).is_unsigned() && range.high > 0.5 && range.high <= about_one &&
         range.low < range.high / 5;
}

bool is_minus_one_to_one(const Range& range) {
  return range.low < -0.5 && span_of(range).scale() <= about_one;
}

bool is_zero_to_255(const Range& range) {
  return range.low >= 0 && range.high > 64 && range.high <= 255 * about_one;
}

/// Stricter than `lowtide.watch_inputs`, where the user has chosen the module. Noise levels,
/// augmentation and features all widen a range, so the narrow side must also be data in one of its
/// usual scalings.
bool is_rescaled(const Range& wide, const Range& narrow) {
  if (!span_of(wide).exceeds(span_of(narrow))) return false;
  const bool is_unit = is_zero_to_one(narrow) || is_minus_one_to_one(narrow);
  if (is_unit && span_of(wide).is_unsigned()) {
    return wide.high > min_byte_factor * span_of(narrow).scale();
  }
  if (!span_of(wide).is_signed()) return false;
  if (is_zero_to_255(narrow)) return span_of(wide).scale() * min_byte_factor < narrow.high;
  // Centring data lowers its mean. Adding noise to it does not.
  const bool is_centred =
      wide.mean < narrow.mean / 2 || (is_minus_one_to_one(wide) && wide.high > 0.5);
  return is_zero_to_one(narrow) && is_centred;
}

bool has_instance(const Ranges& ranges, const std::string& instance) {
  return std::ranges::count(ranges, instance, &Range::instance) > 0;
}

/// A module that only validation calls stands for a trained one of its kind, if there is just one.
std::optional<Finding> compare_instance(Ranges training, Ranges validation,
                                        const std::string& instance, const TextMap& source_lines) {
  const bool has_twins =
      std::erase_if(training, [&](const Range& range) { return range.instance != instance; }) > 0;
  if (has_twins) {
    std::erase_if(validation, [&](const Range& range) { return range.instance != instance; });
  }
  const auto mismatch = find_mismatch<Range>(training, validation, is_rescaled);
  if (!mismatch) return std::nullopt;
  const Range& trained = training[mismatch->training];
  const Range& validated = validation[mismatch->validation];
  const Seconds time = std::max(trained.time, validated.time);
  // Both sides may go through one helper.
  const bool is_shared =
      trained.call.line == validated.call.line && trained.call.caller != validated.call.caller;
  const auto line_of = [&](const Range& range) {
    return is_shared && range.call.caller ? range.call.caller : range.call.line;
  };
  const auto quote = [&](const Range& range) -> std::optional<std::string> {
    const auto line = source_lines.find(line_of(range).value_or(""));
    return line == source_lines.end() ? std::nullopt : std::optional(line->second);
  };
  return Finding{
      .cause = Cause::input_mismatch,
      .severity = Severity::problem,
      .confidence = Confidence::confirmed,
      .location = line_of(mismatch->blames_training ? trained : validated),
      .from = time,
      .to = time,
      .evidence = evidence::InputMismatch{.training = trained,
                                          .validation = validated,
                                          .training_source = quote(trained),
                                          .validation_source = quote(validated),
                                          .blames_training = mismatch->blames_training,
                                          .is_copy = !has_instance(validation, instance)}};
}

const evidence::InputMismatch& mismatch_in(const Finding& finding) {
  return std::get<evidence::InputMismatch>(finding.evidence);
}

/// A module hands its input on to its first layer, and every rank makes the same calls.
bool is_repeat(const Finding& one, const Finding& other) {
  const auto& [a, b] = std::tie(mismatch_in(one), mismatch_in(other));
  const auto same_lines = [](const InputRange& x, const InputRange& y) {
    return std::tie(x.call.line, x.call.caller) == std::tie(y.call.line, y.call.caller);
  };
  const auto same_values = [](const InputRange& x, const InputRange& y) {
    return std::tie(x.low, x.high) == std::tie(y.low, y.high);
  };
  return (same_lines(a.training, b.training) && same_lines(a.validation, b.validation)) ||
         (a.training.depth != b.training.depth &&
          (same_values(a.training, b.training) || same_values(a.validation, b.validation)));
}

std::vector<Finding> find_mismatches(const RunSummary& summary) {
  // By process, kind of module and argument: the lines of training, and those of validation.
  std::map<std::tuple<Pid, std::string, std::string>, std::pair<Ranges, Ranges>> groups;
  for (const auto& [key, range] : summary.inputs.ranges) {
    if (range.values < min_values || range.low >= range.high) continue;
    auto& [training, validation] = groups[{key.first, range.kind, range.argument}];
    (range.call.in_validation ? validation : training).push_back(range);
  }
  std::vector<Finding> found;
  for (const auto& [key, sides] : groups) {
    for (const Range& range : sides.first) {
      auto finding =
          compare_instance(sides.first, sides.second, range.instance, summary.source_lines);
      if (finding) found.push_back(std::move(*finding));
    }
  }
  std::ranges::sort(found, {}, [](const Finding& one) { return mismatch_in(one).training.depth; });
  std::vector<Finding> outermost;
  for (Finding& finding : found) {
    const auto repeats = [&](const Finding& kept) { return is_repeat(kept, finding); };
    if (outermost.size() < max_mismatches && std::ranges::none_of(outermost, repeats)) {
      outermost.push_back(std::move(finding));
    }
  }
  return outermost;
}

}  // namespace

std::vector<Finding> find_input_faults(const RunSummary& summary) {
  std::vector<Finding> findings = find_mismatches(summary);
  if (const auto& nan = summary.inputs.first_nan) {
    findings.push_back({.cause = Cause::nan_values,
                        .severity = Severity::problem,
                        .confidence = Confidence::confirmed,
                        .location = nan->call.line,
                        .from = summary.inputs.first_nan_time,
                        .to = summary.inputs.first_nan_time,
                        .evidence = evidence::NanValues{.nan = *nan}});
  }
  return findings;
}

}  // namespace lowtide
