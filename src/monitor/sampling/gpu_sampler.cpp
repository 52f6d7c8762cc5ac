#include "monitor/sampling/gpu_sampler.h"

#include <fmt/format.h>

#include <algorithm>
#include <functional>

#include "base/error.h"
#include "monitor/sampling/background.h"
#include "platform/clock.h"
#include "platform/machine.h"

namespace lowtide {
namespace {

constexpr std::size_t max_neighbours = 4;
constexpr Seconds max_wait_for_nvml = 0.4;  // twice this is within a probe's wait for its reply
constexpr Bytes max_context = 1536 * MiB;

const GpuInUse* use_of(const GpuReading& card, const ProbeMessage* probe) {
  if (probe == nullptr) return nullptr;
  const auto use = std::ranges::find_if(
      probe->gpus, [&](const GpuInUse& gpu) { return card.uuid.ends_with(gpu.uuid); });
  return use == probe->gpus.end() ? nullptr : &*use;
}

}  // namespace

std::set<Pid> job_pids_on(const GpuReading& card, const TrackedProcesses& processes,
                          const JobProgress& progress, bool in_pid_namespace) {
  std::set<Pid> pids;
  for (const auto& [pid, used] : card.by_process) {
    if (processes.contains(pid)) pids.insert(pid);
  }
  if (pids.empty() || !in_pid_namespace) return pids;
  const auto& root = processes.begin()->second.handle.root();
  const bool lists_host_pids = std::ranges::any_of(
      card.by_process, [&](const auto& entry) { return !Process(entry.first, root).info(); });
  if (lists_host_pids) {
    std::erase_if(pids, [&](Pid pid) { return use_of(card, progress.message_of(pid)) == nullptr; });
  }
  return pids;
}

GpuSampler::GpuSampler(TrackedProcesses& processes, const JobProgress& progress, RunLog& run_log)
    : processes_(processes),
      progress_(progress),
      run_log_(run_log),
      in_pid_namespace_(read_system_info().in_pid_namespace) {
  try {
    start_reading();
  } catch (const std::system_error& error) {  // no thread is to be had
    run_log_.notice(fmt::format("NVML is not read: {}", error.what()));
  }
}

void GpuSampler::start_reading() {
  pending_since_ = run_log_.now();
  pending_ = read_in_background([started = nvml_] {
    Reading reading{.nvml = started ? *started : Nvml()};
    const auto cpu = Stopwatch::cpu();
    const auto wall = Stopwatch::wall();
    reading.cards = reading.nvml.read();
    reading.placements = read_gpu_placements();
    reading.cpu_time = cpu.elapsed();
    reading.wall_time = wall.elapsed();
    return reading;
  });
}

void GpuSampler::request_reading() {
  if (nvml_ && !pending_.valid() && budget_.allows(0, run_log_.now())) start_reading();
}

bool GpuSampler::await_reading() {
  collect_within(is_slow_ ? 0 : pending_since_ + max_wait_for_nvml - run_log_.now());
  return !pending_.valid();
}

void GpuSampler::collect_within(Seconds timeout) {
  if (!pending_.valid() || !is_ready_within(pending_, timeout)) return;
  std::optional<Reading> reading;
  try {
    reading = pending_.get();
  } catch (const Error& error) {
    run_log_.notice(
        fmt::format("{}, so GPU memory is known only where torch reports it", error.what()));
    return;
  }
  nvml_ = reading->nvml;
  run_log_.record_versions({{"nvidia-driver", nvml_->driver_version()}});
  budget_.spend(reading->cpu_time, run_log_.now());
  is_slow_ = reading->wall_time > max_wait_for_nvml;

  update_residence(reading->placements);
  cards_.clear();
  for (auto& [pid, process] : processes_) process.gpu.reset();
  for (const GpuReading& card : reading->cards) {
    cards_.push_back({card, job_pids_on(card, processes_, progress_, in_pid_namespace_)});
    for (const Pid pid : cards_.back().job_pids) {
      auto& held = processes_.at(pid).gpu;
      held = sum_known(held, card.by_process.at(pid));
    }
  }
}

void GpuSampler::update_residence(const std::map<Pid, GpuPlacement>& placements) {
  GpuResidence sum{.time = run_log_.now(), .steps = progress_.steps()};
  for (const auto& [pid, probe] : progress_.probes()) {
    if (!placements.contains(pid) || probe.event == "exit") continue;
    sum.reserved = std::min(sum.reserved + probe.gpu_reserved.value_or(0), max_bytes);
    sum.on_card += placements.at(pid).on_card;
    sum.in_ram += placements.at(pid).in_ram;
  }
  residence_ = sum.reserved > 0 ? std::optional(sum) : std::nullopt;
}

std::vector<GpuSample> GpuSampler::cards() const {
  const Seconds now = run_log_.now();
  std::vector<GpuSample> samples;
  for (const auto& [card, job_pids] : cards_) {
    GpuSample sample{now, card.uuid, card.name, card.total, card.used};
    for (const Pid pid : job_pids) sample.job = sum_known(sample.job, card.by_process.at(pid));
    samples.push_back(std::move(sample));
  }
  for (const auto& [pid, probe] : progress_.probes()) {
    const auto process = processes_.find(pid);
    if (process == processes_.end() || process->second.gpu) continue;
    for (const GpuInUse& use : probe.gpus) {
      auto card = std::ranges::find_if(
          samples, [&](const GpuSample& sample) { return sample.uuid.ends_with(use.uuid); });
      // NVML may yet name the card, which must not be recorded under two names.
      if (card == samples.end() && !nvml_ && pending_.valid()) continue;
      if (card == samples.end()) card = samples.insert(card, {now, use.uuid, use.name});
      if (!card->total) card->total = use.capacity;
      card->job = std::min(card->job.value_or(0) + use.reserved, max_bytes);
    }
  }
  return samples;
}

/// From NVML's pids to the job's. Where NVML gives the host's, each process is taken to be the
/// smallest that could hold what torch has reserved in it.
std::map<Pid, Pid> GpuSampler::identify(const Card& card, Pid sender, Bytes reserved) const {
  std::map<Pid, Pid> known;
  for (const Pid pid : card.job_pids) known[pid] = pid;
  const auto match = [&](Pid pid, Bytes least, Bytes most) {
    if (card.job_pids.contains(pid)) return;
    std::optional<Pid> best;
    for (const auto& [listed, used] : card.reading.by_process) {
      if (known.contains(listed) || used < least || used > most) continue;
      best = listed;
      most = used;
    }
    if (best) known[*best] = pid;
  };
  match(sender, reserved, max_bytes);
  for (const auto& [pid, probe] : progress_.probes()) {
    const GpuInUse* use = use_of(card.reading, &probe);
    if (use != nullptr && pid != sender) match(pid, use->reserved, use->reserved + max_context);
  }
  return known;
}

void GpuSampler::add_to(GpuAccount& account) {
  if (!account.capacity || !account.free || !account.outside) return;
  if (!await_reading() || !nvml_) return;
  start_reading();  // the process waits for its reply, so its memory is as in the account
  if (!await_reading()) return;
  const auto card = std::ranges::find_if(cards_, [&](const Card& one) {
    return account.uuid ? one.reading.uuid.ends_with(*account.uuid) : cards_.size() == 1;
  });
  if (card == cards_.end()) return;
  const Bytes reserved = *account.capacity - *account.free - *account.outside;
  const auto known = identify(*card, account.pid, reserved);
  std::optional<Bytes> own;
  std::vector<GpuNeighbour> neighbours;
  Bytes listed = 0;
  for (const auto& [pid, used] : card->reading.by_process) {
    const bool in_job = known.contains(pid);
    if (in_job && known.at(pid) == account.pid) {
      own = used;
    } else {
      neighbours.push_back({in_job ? known.at(pid) : pid, used, in_job});
      listed += used;
    }
  }
  if (!own) return;
  // Processes in other containers may not be listed, so the sender's own figure is the better one.
  // But the account of a peak comes late, when torch may have reserved more or less.
  const Bytes context =
      account.moment == GpuMoment::oom ? *own - reserved : *account.outside - listed;
  if (context >= 0) account.context = std::min(context, *account.outside);
  std::ranges::sort(neighbours, std::greater{}, &GpuNeighbour::bytes);
  neighbours.resize(std::min(neighbours.size(), max_neighbours));
  account.neighbours = std::move(neighbours);
}

}  // namespace lowtide
