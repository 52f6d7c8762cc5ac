#include "monitor/summary/gpu/history.h"

#include <algorithm>
#include <ranges>

#include "monitor/recording/schema/gpu.h"
#include "monitor/summary/ending_records.h"
#include "monitor/summary/series.h"

namespace lowtide {
namespace {

constexpr std::size_t max_phase_peaks = 256;
constexpr std::size_t max_peak_accounts = 32;
constexpr std::size_t max_gpu_failures = 8;
constexpr Bytes max_gpu_bytes = GiB * 16 * 1024;
constexpr Seconds max_failure_spread = 60;  // between the ranks of one job

/// Whether every number is small enough that sums and multiples of them cannot overflow.
template <typename T>
bool is_plausible(const T& value) {
  bool plausible = true;
  const auto check = [&](const char* /*name*/, const auto& field) {
    plausible = plausible && is_plausible(field);
  };
  if constexpr (std::same_as<T, Bytes> || std::same_as<T, std::optional<Bytes>>) {
    plausible = value <= max_gpu_bytes;
  } else if constexpr (requires { schema::fields(value, check); }) {
    schema::fields(value, check);
  } else if constexpr (std::ranges::range<T> && !std::same_as<T, std::string>) {
    for (const auto& item : value) check("", item);
  }
  return plausible;
}

double fullness(const GpuAccount& account) {
  return static_cast<double>(account.allocated) /
         static_cast<double>(std::max<Bytes>(account.capacity.value_or(1), 1));
}

bool is_same_work(const GpuAccount& one, const GpuAccount& other) {
  return one.device == other.device && interruption_of(one) == interruption_of(other) &&
         is_in_train_mode(one) == is_in_train_mode(other);
}

}  // namespace

void GpuHistory::add(const Sample& sample) {
  sampled_peak_ = max_known(sampled_peak_, max_known(sample.gpu, sample.gpu_peak));
  allocator_peak_ = max_known(allocator_peak_, sample.allocator_peak);
}

void GpuHistory::add(const ProbeMessage& message) {
  for (const GpuPeak& peak : message.gpu_peaks) raise_peak(peak);
  const auto found = failures_.find(message.pid);
  if (found == failures_.end()) return;
  GpuFailure& failure = found->second;
  // A process that fails again and again sends accounts of only a few failures.
  const auto count = std::max(failure.count, message.gpu_ooms.value_or(0));
  const auto steps = std::max(failure.steps_after, message.steps - failure.account.steps);
  failure.since_step = steps > failure.steps_after ? 0 : failure.since_step + count - failure.count;
  failure.count = count;
  failure.steps_after = steps;
  if (!message.gpu_oom) return;
  (is_cell_failure(message) ? failure.ended_cell : failure.is_uncaught) = true;
}

void GpuHistory::add(const GpuAccount& account) {
  if (!is_plausible(account)) return;
  raise_peak({account.device, account.phase, account.allocated, account.reserved});
  if (account.moment == GpuMoment::oom) {
    add_failure(account);
  } else {
    add_peak_account(account);
  }
}

std::optional<Bytes> GpuHistory::peak() const {
  if (!allocator_peak_) return sampled_peak_;
  const bool is_mostly_outside_torch = sampled_peak_ > (2 * *allocator_peak_) + (2 * GiB);
  return is_mostly_outside_torch ? sampled_peak_ : allocator_peak_;
}

std::vector<GpuPeak> GpuHistory::device_peaks() const {
  std::vector<GpuPeak> peaks;
  for (const GpuPeak& peak : phase_peaks_) {
    auto known = std::ranges::find(peaks, peak.device, &GpuPeak::device);
    if (known == peaks.end()) known = peaks.insert(known, peak);
    const Bytes reserved = std::max(known->reserved, peak.reserved);
    if (peak.allocated > known->allocated) *known = peak;
    known->reserved = reserved;
  }
  std::ranges::sort(peaks, {},
                    [](const GpuPeak& peak) { return std::pair(peak.device.size(), peak.device); });
  return peaks;
}

void GpuHistory::set_context(Bytes context) {
  for (GpuAccount& account : peak_accounts_) account.outside = account.context = context;
}

const GpuAccount* GpuHistory::whole_work_of(const GpuAccount& failed) const {
  const auto found = std::ranges::find_if(
      whole_work_, [&](const GpuAccount& whole) { return is_same_work(whole, failed); });
  const bool is_whole = found != whole_work_.end() && found->allocated >= failed.allocated;
  return is_whole && failed.moment == GpuMoment::oom ? &*found : nullptr;
}

const GpuAccount* GpuHistory::fullest() const {
  if (peak_accounts_.empty()) return nullptr;
  return &*std::ranges::max_element(peak_accounts_, {}, fullness);
}

const GpuFailure* GpuHistory::failure() const {
  if (failures_.empty()) return nullptr;
  const auto all = std::views::values(failures_);
  const GpuFailure* found = &*std::ranges::max_element(
      all, {}, [](const GpuFailure& failure) { return failure.account.time; });
  const Seconds since = found->account.time - max_failure_spread;
  for (const GpuFailure& failure : all) {
    const Seconds time = failure.account.time;
    if (!failure.is_uncaught || time < since) continue;
    if (!found->is_uncaught || time < found->account.time) found = &failure;
  }
  return found;
}

void GpuHistory::raise_peak(const GpuPeak& peak) {
  allocator_peak_ = max_known(allocator_peak_, peak.reserved);
  const auto known = std::ranges::find_if(phase_peaks_, [&](const GpuPeak& other) {
    return other.device == peak.device && other.phase == peak.phase;
  });
  if (known != phase_peaks_.end()) {
    known->allocated = std::max(known->allocated, peak.allocated);
    known->reserved = std::max(known->reserved, peak.reserved);
  } else if (phase_peaks_.size() < max_phase_peaks) {
    phase_peaks_.push_back(peak);
  }
}

void GpuHistory::add_peak_account(const GpuAccount& account) {
  auto replaced = std::ranges::find_if(
      peak_accounts_, [&](const GpuAccount& other) { return is_same_work(account, other); });
  if (replaced == peak_accounts_.end()) {
    if (peak_accounts_.size() < max_peak_accounts) {
      peak_accounts_.push_back(account);
      return;
    }
    replaced = std::ranges::min_element(peak_accounts_, {}, fullness);
  }
  // Of two equal peaks the later is kept, since the probe has seen more of the step by then.
  if (fullness(account) >= fullness(*replaced)) *replaced = account;
}

void GpuHistory::add_failure(const GpuAccount& account) {
  if (failures_.size() >= max_gpu_failures && !failures_.contains(account.pid)) {
    failures_.erase(std::ranges::min_element(
        failures_, {}, [](const auto& entry) { return entry.second.account.time; }));
  }
  GpuFailure& failure = failures_[account.pid];
  const bool has_stepped = account.steps > failure.account.steps + failure.steps_after;
  failure = {.account = account,
             .count = failure.count + 1,
             .since_step = has_stepped ? 1 : failure.since_step + 1};
}

std::string interruption_of(const GpuAccount& account) {
  if (account.phase && interrupts_training(*account.phase)) return *account.phase;
  if (account.phase == "set-up") return "set-up";
  return account.stage == GpuStage::loading ? "load" : "";
}

bool is_in_train_mode(const GpuAccount& account) {
  return std::ranges::any_of(
      account.models, [](const GpuModel& model) { return model.optimized && model.training; });
}

}  // namespace lowtide
