#pragma once

#include <cmath>
#include <functional>

#include "monitor/diagnose/cluster.h"
#include "monitor/diagnose/diagnosis.h"
#include "monitor/recording/codec.h"

/// Made-up runs, in which an epoch takes ten seconds and ten steps.
namespace lowtide::fake_runs {

/// On a machine with 10 GiB.
inline Sample end_of_epoch(int epoch, const Usage& usage) {
  return {.time = epoch * 10.0,
          .place = {"epoch", epoch},
          .ended = "epoch",
          .steps = epoch * 10,
          .counts = {{{"epoch", epoch}}},
          .usage = usage,
          .peak = usage.total(),
          .rss = usage.total(),
          .available = (10 * GiB) - usage.total()};
}

inline Bytes from_mib(double mebibytes) {
  return std::llround(mebibytes * MiB);
}

using Curve = std::function<double(int epoch)>;  // in MiB

/// A run with no censuses, in which `curve` is added to one part of the memory.
inline RunHistory following(int epochs, const Curve& curve, Bytes Usage::* part = &Usage::trainer) {
  RunHistory history(1024);
  history.add(MemoryLimit{.bytes = 10 * GiB});
  for (int epoch = 1; epoch <= epochs; ++epoch) {
    Usage usage{.trainer = 500 * MiB, .workers = 400 * MiB};
    usage.*part += from_mib(curve(epoch));
    history.add(end_of_epoch(epoch, usage));
  }
  return history;
}

using EpochChange = std::function<void(int epoch, Sample& sample, Holdings& holdings)>;

/// Adds a census and a sample of a 1 GiB trainer, as `change` leaves them.
inline void add_epoch(RunHistory& history, int epoch, const EpochChange& change) {
  Sample sample = end_of_epoch(epoch, {.trainer = GiB});
  Census census{.time = sample.time - 1, .pid = 1, .role = Role::trainer, .epoch = epoch};
  census.holdings = {.moment = "step", .steps = (epoch * 10) - 1};
  change(epoch, sample, census.holdings);
  sample.peak = census.level = sample.usage.total();
  sample.available = (10 * GiB) - sample.peak;
  history.add(decode(encode(census)).value_or(Notice{}));
  history.add(sample);
}

inline void add_attempt(RunHistory& history, const EpochChange& change, const Header& header = {}) {
  history.add(header);
  for (int epoch = 1; epoch <= 12; ++epoch) add_epoch(history, epoch, change);
}

inline RunHistory with_censuses(const EpochChange& change, const Header& header = {}) {
  RunHistory history(1024);
  add_attempt(history, change, header);
  return history;
}

inline void no_change(int /*epoch*/, Sample& /*sample*/, Holdings& /*holdings*/) {}

inline void leak(int epoch, Sample& sample, Holdings& holdings) {
  sample.usage.trainer += 100 * MiB * epoch;
  holdings.holders = {{.path = "__main__.kept", .bytes = 100 * MiB * epoch}};
}

inline void grow_free_heap(int epoch, Sample& sample, Holdings& /*holdings*/) {
  sample.usage.trainer += 100 * MiB * epoch;
  sample.heap_used = GiB;
  sample.heap_free = 100 * MiB * epoch;
}

/// A run in which torch has reserved 79 GiB when a request fails.
inline RunHistory with_gpu_oom(Bytes requested, Bytes unused, const TextMap& settings = {}) {
  RunHistory history = with_censuses(no_change, {.settings = settings});
  const GpuOom oom{.requested = requested, .allocated = (79 * GiB) - unused, .unused = unused};
  history.add(ProbeMessage{.gpu_oom = oom});
  return history;
}

using RankChange = std::function<void(RankUsage& usage, int epoch)>;

/// One node, with `count` ranks from `first`. Only rank 0 saves.
inline RunHistory with_ranks(int first, int count, const RankChange& change) {
  RunHistory history(1024);
  history.add(MemoryLimit{.bytes = 16 * GiB});
  for (int epoch = 1; epoch <= 20; ++epoch) {
    Sample sample = end_of_epoch(epoch, {});
    sample.available.reset();
    sample.counts = {{"epoch", epoch}, {"save", first == 0 ? epoch : 0}};
    for (int rank = first; rank < first + count; ++rank) {
      RankUsage usage{.rank = rank, .trainer = 500 * MiB, .workers = 100 * MiB, .worker_count = 2};
      change(usage, epoch);
      sample.usage.trainer += usage.trainer;
      sample.usage.workers += usage.workers;
      sample.worker_count = sum_known(sample.worker_count, usage.worker_count);
      sample.gpu = sum_known(sample.gpu, usage.gpu);
      sample.ranks.push_back(usage);
    }
    sample.peak = sample.rss = sample.usage.total();
    history.add(sample);
  }
  history.add(Ending{.time = 200, .outcome = Outcome::exited, .exit_code = 0});
  return history;
}

inline RankChange leak_on_rank(std::int64_t rank, Bytes RankUsage::* part = &RankUsage::trainer) {
  return [=](RankUsage& usage, int epoch) {
    if (usage.rank == rank) usage.*part += 30 * MiB * epoch;
  };
}

inline void leak_on_all_ranks(RankUsage& usage, int epoch) {
  usage.trainer += 30 * MiB * epoch;
}

inline void leak_on_gpu_of_rank_2(RankUsage& usage, int epoch) {
  usage.gpu = GiB + (usage.rank == 2 ? 100 * MiB * epoch : 0);
}

/// The nodes are added last first, and their recordings' names are in the opposite order.
inline ClusterDiagnosis diagnose_nodes(int nodes, int ranks_each, const RankChange& change) {
  Cluster cluster;
  for (int node = nodes - 1; node >= 0; --node) {
    cluster.add(with_ranks(node * ranks_each, ranks_each, change),
                "node-secret-host/" + std::to_string(nodes - node));
  }
  return std::move(cluster).finish();
}

/// Throws if there is none.
inline Finding first_finding(const RunHistory& history) {
  return diagnose(history).findings.at(0);
}

}  // namespace lowtide::fake_runs
