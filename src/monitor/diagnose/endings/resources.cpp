// Explains a shortage of /dev/shm, of descriptors or of Windows' commit charge, and thrashing.
#include <algorithm>

#include "monitor/diagnose/endings/explainers.h"
#include "monitor/summary/windows_status.h"

namespace lowtide {
namespace {

constexpr Seconds max_shm_reading_age = 2;
constexpr Bytes max_shm_fill_between_readings = GiB;

/// /dev/shm as the job ended.
class ShmReading {
 public:
  explicit ShmReading(const ExitConditions& at_exit) : at_exit_(at_exit) {}

  [[nodiscard]] std::optional<evidence::ShmUse> use() const {
    if (size() <= 0 || !at_exit_.dev_shm_last) return std::nullopt;
    return {{.used = *at_exit_.dev_shm_last, .size = size()}};
  }

  [[nodiscard]] bool has_at_most_free(Bytes bytes) const {
    const auto shm = use();
    return shm && shm->size - shm->used <= bytes;
  }
  [[nodiscard]] bool is_full() const { return has_at_most_free(size() / 100); }
  [[nodiscard]] bool is_nearly_full() const { return has_at_most_free(size() / 4); }

  [[nodiscard]] bool has_just_filled() const {
    return is_full() && at_exit_.dev_shm_last > at_exit_.dev_shm_first &&
           at_exit_.dev_shm_time > at_exit_.time - max_shm_reading_age;
  }

 private:
  [[nodiscard]] Bytes size() const { return at_exit_.dev_shm_size.value_or(0); }

  const ExitConditions& at_exit_;
};

/// How sure it is that a full /dev/shm caused the exception, if at all.
std::optional<Confidence> confidence_in_full_shm(const ProbeMessage* message,
                                                 const ShmReading& shm) {
  if (mentions(message, {"no space left on device"})) {
    if (mentions(message, {"/dev/shm", "</torch_", "shared memory"})) return Confidence::confirmed;
    if (shm.has_just_filled()) return Confidence::likely;
  }
  // torch blames shared memory for any SIGBUS, though a mapped file that shrinks causes one too.
  if (mentions(message, {"bus error", "sigbus"})) {
    if (shm.is_full()) return Confidence::confirmed;
    const bool may_have_filled = shm.has_at_most_free(max_shm_fill_between_readings);
    if (shm.is_nearly_full() || (may_have_filled && mentions(message, {"dataloader"}))) {
      return Confidence::likely;
    }
  }
  return std::nullopt;
}

bool is_near_limit(const std::optional<DescriptorUse>& use) {
  return use && use->open >= use->limit - (use->limit / 10);
}

bool is_due_to_commit_limit(const ProbeMessage* message, const std::optional<CommitUse>& commit) {
  if (mentions(message, {"error 1455", "<1455>", "paging file is too small"})) return true;
  return message->failure && commit && is_refused_allocation(message) &&
         (refused_size(*message->failure) > commit->room() || is_nearly_exhausted(commit));
}

}  // namespace

std::optional<Explanation> explain_bus_error(const EndingContext& context) {
  const auto& victim = context.exit_conditions.bus_error;
  if (!has_failed(context.ending) || was_ended_by_lowtide(context.ending) ||
      context.is_on_windows()) {
    return std::nullopt;
  }
  if (!victim && !was_ended_by_signal(context.ending, sigbus)) return std::nullopt;
  return Explanation{.cause = EndingCause::bus_error,
                     .evidence = evidence::BusError{ShmReading(context.exit_conditions).use()},
                     .victim = victim,
                     .place = context.last_place()};
}

std::optional<Explanation> explain_full_shm(const EndingContext& context) {
  const ShmReading shm(context.exit_conditions);
  for (const ProbeMessage* message : context.failures) {
    if (const auto confidence = confidence_in_full_shm(message, shm)) {
      Explanation found = from_exception(context, EndingCause::shm_full, *message);
      found.confidence = *confidence;
      found.evidence = evidence::FullShm{.dev_shm = shm.use()};
      return found;
    }
  }
  if (auto found = explain_bus_error(context); found && shm.is_nearly_full()) {
    found->cause = EndingCause::shm_full;
    found->confidence = shm.is_full() ? Confidence::confirmed : Confidence::likely;
    found->evidence = evidence::FullShm{.raised_sigbus = true, .dev_shm = shm.use()};
    return found;
  }
  const bool has_no_other_reason = context.exited_with_error() && context.failures.empty();
  if (!has_no_other_reason || !shm.has_just_filled()) return std::nullopt;
  return Explanation{.cause = EndingCause::shm_full,
                     .confidence = Confidence::likely,
                     .evidence = evidence::FullShm{.dev_shm = shm.use()}};
}

std::optional<Explanation> explain_descriptors(const EndingContext& context) {
  const auto& fullest = context.exit_conditions.descriptors;
  for (const ProbeMessage* message : context.failures) {
    // "ancdata": a descriptor that is sent to a process with no room for it is silently dropped.
    if (!mentions(message, {"too many open files", "items of ancdata"})) continue;
    Explanation found = from_exception(context, EndingCause::descriptors, *message);
    if (message->failure) found.descriptors = message->failure->descriptors;
    if (!is_near_limit(found.descriptors) && is_near_limit(fullest)) {
      found.descriptors = fullest;  // a worker ran out, and its trainer raised
    }
    found.evidence = evidence::DescriptorsExhausted{is_near_limit(found.descriptors)};
    return found;
  }
  const bool has_no_other_reason =
      context.exited_with_error() && std::ranges::all_of(context.failures, is_secondary_failure);
  if (!has_no_other_reason || !is_near_limit(fullest)) return std::nullopt;
  return Explanation{.cause = EndingCause::descriptors,
                     .confidence = Confidence::likely,
                     .evidence = evidence::DescriptorsExhausted{.is_near_limit = true},
                     .descriptors = fullest};
}

bool is_nearly_exhausted(const std::optional<CommitUse>& commit) {
  return commit && commit->room() <= commit->limit / 32;
}

std::optional<Explanation> explain_commit_limit(const EndingContext& context) {
  if (!context.is_on_windows() || !context.exited_with_error()) return std::nullopt;
  const auto& commit = context.exit_conditions.commit;
  const auto ram = context.summary.header.memory;
  for (const ProbeMessage* message : context.failures) {
    if (is_due_to_commit_limit(message, commit)) {
      Explanation found = from_exception(context, EndingCause::commit_limit, *message);
      found.evidence =
          evidence::CommitExhausted{refused_size(found.failure.value_or(ExceptionInfo{})), ram};
      return found;
    }
  }
  // Native code that does not check an allocation crashes instead.
  const auto code = context.ending.exit_code;
  const bool is_named = code == windows_status::commit_limit || code == windows_status::no_memory;
  const bool has_no_other_reason =
      code != windows_status::ctrl_c && std::ranges::all_of(context.failures, is_secondary_failure);
  if (!is_named && !(has_no_other_reason && is_nearly_exhausted(commit))) return std::nullopt;
  return Explanation{.cause = EndingCause::commit_limit,
                     .confidence = is_named ? Confidence::confirmed : Confidence::likely,
                     .evidence = evidence::CommitExhausted{.ram = ram},
                     .place = context.last_place()};
}

std::optional<Explanation> explain_thrashing(const EndingContext& context) {
  const auto thrashing = context.records.stalls.thrashing();
  if (!thrashing) return std::nullopt;
  Thrashing evidence = *thrashing;
  if (context.summary.is_short_of_ram()) {
    evidence.throttling_limit = context.summary.throttling_limit();
  }
  return Explanation{.cause = EndingCause::thrashing, .fatal = false, .evidence = evidence};
}

}  // namespace lowtide
