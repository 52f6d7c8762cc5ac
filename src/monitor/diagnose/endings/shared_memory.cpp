#include "monitor/diagnose/endings/endings.h"
#include "monitor/summary/outcome.h"
#include "platform/signals.h"

namespace lowtide {
namespace {

constexpr Seconds max_reading_age = 2;
constexpr Bytes max_fill_between_readings = GiB;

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
           at_exit_.dev_shm_time > at_exit_.time - max_reading_age;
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
    const bool may_have_filled = shm.has_at_most_free(max_fill_between_readings);
    if (shm.is_nearly_full() || (may_have_filled && mentions(message, {"dataloader"}))) {
      return Confidence::likely;
    }
  }
  return std::nullopt;
}

}  // namespace

std::optional<Explanation> explain_full_shm(const EndingContext& context) {
  const ShmReading shm(context.exit_conditions);
  for (const ProbeMessage* message : context.failures) {
    if (const auto confidence = confidence_in_full_shm(message, shm)) {
      Explanation found = context.from_exception(EndingCause::shm_full, *message);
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

std::optional<Explanation> explain_bus_error(const EndingContext& context) {
  const auto& victim = context.exit_conditions.bus_error;
  if (!has_failed(context.ending) || was_ended_by_lowtide(context.ending)) return std::nullopt;
  if (!victim && !was_ended_by_signal(context.ending, sigbus)) return std::nullopt;
  return Explanation{.cause = EndingCause::bus_error,
                     .evidence = evidence::BusError{ShmReading(context.exit_conditions).use()},
                     .victim = victim,
                     .place = context.last_place()};
}

}  // namespace lowtide
