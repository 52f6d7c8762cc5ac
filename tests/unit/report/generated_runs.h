#pragma once

#include <algorithm>
#include <cmath>
#include <random>

#include "unit/monitor/diagnose/fixtures.h"

namespace lowtide::fake_runs {

/// A made-up job whose memory is a random sum of the shapes that real jobs have. Sizes are in MiB,
/// and `part` is how much of the run has passed, from 0 to 1.
class GeneratedRun {
 public:
  explicit GeneratedRun(unsigned seed) : random_(seed) {
    history.add(Header{.probe = true});
    history.add(MemoryLimit{.bytes = limit});
    const int samples = std::max(epochs_, 1) * samples_per_epoch_;
    for (int number = 0; number <= samples; ++number) add_sample(number, samples);
    history.add(Ending{.time = start + seconds_, .outcome = Outcome::exited, .exit_code = 0});
  }

  /// What the leak added in all, if nothing else could be taken for it.
  [[nodiscard]] std::optional<double> plain_leak() const {
    const bool is_plain = leak_ >= 300 && leak_from_ == 0 && leak_to_ == 1 && noise_ < 3 &&
                          jump_ + hump_ + sawtooth_ + drop_ + warm_up_ == 0;
    return is_plain ? std::optional(leak_ * MiB) : std::nullopt;
  }

  static constexpr Bytes limit = 16 * GiB;
  RunHistory history{1024};

 private:
  static constexpr Seconds start = 3;

  double between(double low, double high) {
    return low + ((high - low) * static_cast<double>(random_()) / std::mt19937::max());
  }
  double sometimes(double chance, double low, double high) {
    return between(0, 1) < chance ? between(low, high) : 0;
  }

  [[nodiscard]] double leaked(double part) const {
    return leak_ * (std::clamp(part, leak_from_, leak_to_) - leak_from_) / (leak_to_ - leak_from_);
  }

  double level(double part) {
    const double hump = part < hump_top_ ? part / hump_top_ : (1 - part) / (1 - hump_top_);
    return 800 + leaked(part) + (warm_up_ * (1 - std::exp(-12 * part))) +
           (part > jump_at_ ? jump_ : 0) + (hump_ * hump) +
           (sawtooth_ * std::fmod(part * teeth_, 1)) - (part > 0.97 ? drop_ : 0) +
           between(-noise_, noise_);
  }

  void add_sample(int number, int samples) {
    const double part = static_cast<double>(number) / samples;
    const Bytes total = from_mib(level(part));
    Sample sample{.time = start + (part * seconds_),
                  .usage = {.trainer = total},
                  .peak = total,
                  .rss = total,
                  .file = 100 * MiB,
                  .available = limit - total};
    if (epochs_ > 0) {
      const int epoch = std::max((number + samples_per_epoch_ - 1) / samples_per_epoch_, 1);
      sample.place = {"epoch", epoch};
      sample.counts = {{{"epoch", epoch}}};
      sample.steps = (number * steps_per_sample_) + 1;
      if (number > 0 && number % samples_per_epoch_ == 0) sample.ended = "epoch";
    }
    history.add(sample);
    if (has_censuses_ && number % (samples / 10) == 0) add_census(sample, leaked(part));
  }

  void add_census(const Sample& sample, double held) {
    Census census{.time = sample.time,
                  .pid = 1,
                  .role = Role::trainer,
                  .epoch = sample.place.epoch,
                  .level = sample.usage.total()};
    census.holdings = {.moment = "step", .steps = sample.steps.value_or(0)};
    census.holdings.holders = {{.path = "__main__.kept", .bytes = from_mib(held)}};
    history.add(census);
  }

  std::mt19937 random_;
  int epochs_ = static_cast<int>(sometimes(0.75, 1, 14));
  int samples_per_epoch_ = epochs_ > 3 ? 8 : 48;
  int steps_per_sample_ = static_cast<int>(between(1, 40));
  Seconds seconds_ = std::exp(between(2.5, 8));
  bool has_censuses_ = between(0, 1) < 0.6;
  double noise_ = sometimes(0.4, 0, 40);
  double leak_ = sometimes(0.7, 10, 3000);
  double leak_from_ = sometimes(0.15, 0, 0.6);
  double leak_to_ = 1 - sometimes(0.15, 0, 0.35);
  double warm_up_ = sometimes(0.3, 0, 400);
  double jump_ = sometimes(0.2, 0, 500);
  double jump_at_ = between(0, 1);
  double hump_ = sometimes(0.2, 0, 900);
  double hump_top_ = between(0.5, 0.98);
  double sawtooth_ = sometimes(0.2, 0, 600);
  double teeth_ = between(1, 6);
  double drop_ = sometimes(0.15, 0, 600);
};

}  // namespace lowtide::fake_runs
