#pragma once

#include <map>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "monitor/recording/records.h"

namespace lowtide {

/// The last failed allocation in one process that has an account, and what the process did next.
struct GpuFailure {
  GpuAccount account;
  std::int64_t count = 0;        // of failures in the process
  std::int64_t since_step = 0;   // the failures since the process last took a step
  std::int64_t steps_after = 0;  // that the process went on to take
  bool is_uncaught = false;      // it ended the process
  bool ended_cell = false;       // it ended a notebook's cell

  /// Whether the failed step is among the steps. A step counts from the start of its backward pass.
  [[nodiscard]] bool is_step_counted() const {
    return account.stage == GpuStage::backward || account.stage == GpuStage::optimizer;
  }
};

/// The peaks and the failures of torch's GPU allocator, in bounded memory.
class GpuHistory {
 public:
  void add(const Sample& sample);
  void add(const ProbeMessage& message);
  void add(const GpuAccount& account);

  /// The most that torch reserved, over all devices. It is the driver's count if torch gave none,
  /// or had only a small part of the job's memory.
  [[nodiscard]] std::optional<Bytes> peak() const;

  /// For each device and phase, of the process that went highest.
  [[nodiscard]] const std::vector<GpuPeak>& phase_peaks() const { return phase_peaks_; }

  /// The same over all phases. Each has the phase in which the most was allocated.
  [[nodiscard]] std::vector<GpuPeak> device_peaks() const;

  /// The highest account of each device in training, and in each phase that interrupts training.
  [[nodiscard]] const std::vector<GpuAccount>& peak_accounts() const { return peak_accounts_; }

  /// The highest of `peak_accounts()` on the device that came nearest to being full, or null.
  [[nodiscard]] const GpuAccount* fullest() const;

  /// Of failures that ended several processes together, the first. Otherwise the latest failure, or
  /// null.
  [[nodiscard]] const GpuFailure* failure() const;

  [[nodiscard]] std::size_t failed_process_count() const { return failures_.size(); }

  /// Sets the size of CUDA's context. On a simulated card with spare memory, the probe cannot work
  /// it out from the free memory.
  void set_context(Bytes context);

  /// Takes the peak accounts of a run of the same job in which no allocation failed.
  void set_whole_work(std::vector<GpuAccount> accounts) { whole_work_ = std::move(accounts); }

  /// Of the accounts given to `set_whole_work`, the one that shows the same work as `failed`, or
  /// null.
  [[nodiscard]] const GpuAccount* whole_work_of(const GpuAccount& failed) const;

 private:
  void raise_peak(const GpuPeak& peak);
  void add_peak_account(const GpuAccount& account);
  void add_failure(const GpuAccount& account);

  std::optional<Bytes> sampled_peak_;
  std::optional<Bytes> allocator_peak_;
  std::vector<GpuPeak> phase_peaks_;
  std::vector<GpuAccount> peak_accounts_;
  std::vector<GpuAccount> whole_work_;
  std::map<Pid, GpuFailure> failures_;
};

/// The account's phase if that interrupts training, "load" if a model was on its way to the device,
/// and otherwise empty.
std::string interruption_of(const GpuAccount& account);

/// Whether a model that an optimizer updates is in train mode.
bool is_in_train_mode(const GpuAccount& account);

}  // namespace lowtide
