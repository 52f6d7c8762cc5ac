#include "monitor/diagnose/ranks.h"

#include <algorithm>
#include <cmath>
#include <functional>

namespace lowtide {
namespace {

constexpr Bytes min_rank_difference = 64 * MiB;

std::optional<Bytes> ram_of(const CompactSample& sample) {
  return sample.usage.total();
}

/// How far one rank rises over the job's `window`.
std::optional<double> rise_in(const RankHistory& history, const Window& window,
                              const SampleMetric& metric) {
  Window own{.by_epoch = window.by_epoch,
             .samples = (window.by_epoch ? history.by_epoch : history.by_time).samples(),
             .pauses = window.pauses};
  const WindowBounds bounds = window.bounds();
  std::erase_if(own.samples, [&](const CompactSample& sample) {
    return sample.time < bounds.from || sample.time > bounds.to;
  });
  const auto trend = own.trend(metric);
  return trend ? std::optional(trend->rise) : std::nullopt;
}

struct RankRise {
  double bytes = 0;
  std::int64_t rank = 0;
};

/// The largest first. Empty unless the rise of every rank is known.
std::vector<RankRise> rises_in(const RunSummary& summary, const Growth& growth) {
  std::vector<RankRise> rises;
  for (const auto& [rank, history] : summary.ranks) {
    const auto rise = rise_in(history, growth.window, growth.metric);
    if (!rise) return {};
    rises.push_back({*rise, rank});
  }
  std::ranges::sort(rises, std::greater(), &RankRise::bytes);
  return rises;
}

void attribute_by_growth(Finding& finding, const Growth& growth,
                         const std::vector<RankRise>& rises) {
  const auto claimed = static_cast<double>(finding.judged_bytes());
  const RankRise& top = rises.front();
  const double next = rises.size() > 1 ? std::max(rises[1].bytes, 0.0) : 0;
  if (top.bytes < claimed / 2 || next > top.bytes / 4) {
    // Several ranks grow, but a census may have shown that this cause is on only one of them.
    const auto named = std::ranges::find(rises, finding.rank, &RankRise::rank);
    if (named != rises.end() && named->bytes < 0.75 * claimed) finding.rank.reset();
    return;
  }
  finding.rank = top.rank;
  if (rises.size() == 1) return;
  const auto [first, last] = std::ranges::minmax(rises, {}, &RankRise::rank);
  finding.single_rank = {.rank = top.rank,
                         .first_rank = first.rank,
                         .last_rank = last.rank,
                         .rank_count = rises.size(),
                         .rate = growth.rate_of(top.bytes),
                         .max_other_rate = growth.rate_of(next)};
}

/// Whether the finding's holder is about as large on another rank.
bool is_held_elsewhere(const RunSummary& summary, const Finding& finding) {
  Bytes here = 0;
  Bytes elsewhere = 0;
  for (const HolderRef& seen : summary.censuses.holders()) {
    if (seen.holder->path != finding.holder) continue;
    Bytes& largest = seen.census->rank == finding.rank ? here : elsewhere;
    largest = std::max(largest, total_bytes(*seen.holder));
  }
  return elsewhere > here / 2;
}

void mark_above_median(std::vector<Rank>& ranks, const SampleMetric& metric,
                       RankDifference::Kind kind) {
  std::vector<Bytes> sizes;
  for (const Rank& rank : ranks) {
    if (const auto size = metric(rank.level)) sizes.push_back(*size);
  }
  if (sizes.empty()) return;
  std::ranges::sort(sizes);
  const Bytes median_size = sizes[(sizes.size() - 1) / 2];
  for (Rank& rank : ranks) {
    const Bytes size = metric(rank.level).value_or(0);
    if (!rank.difference && size - median_size >= std::max(min_rank_difference, median_size / 5)) {
      rank.difference = {.kind = kind, .bytes = size, .median = median_size};
    }
  }
}

}  // namespace

std::vector<Rank> ranks_of(const RunSummary& summary, const std::optional<Window>& window) {
  std::vector<Rank> ranks;
  for (const auto& [number, history] : summary.ranks) {
    Rank& rank = ranks.emplace_back(Rank{.number = number, .level = history.level()});
    if (const auto rise = window ? rise_in(history, *window, ram_of) : std::nullopt) {
      rank.rise = std::llround(*rise);
    }
  }
  return ranks;
}

void attribute_to_ranks(DiagnosisContext& context) {
  for (std::size_t at = 0; at < context.findings.size(); ++at) {
    Finding& finding = context.findings[at];
    std::vector<RankRise> rises;
    if (context.claims.contains(at)) rises = rises_in(context.summary, context.claims.at(at));
    if (!rises.empty()) {
      attribute_by_growth(finding, context.claims.at(at), rises);
    } else if (finding.holder && is_held_elsewhere(context.summary, finding)) {
      finding.rank.reset();
    }
  }
}

void mark_outliers(std::vector<Rank>& ranks, const std::vector<Finding>& findings) {
  for (Rank& rank : ranks) rank.difference.reset();
  if (ranks.size() < 2) return;
  mark_above_median(ranks, ram_of, RankDifference::Kind::more_ram);
  mark_above_median(ranks, &CompactSample::gpu, RankDifference::Kind::more_gpu_memory);
  for (Rank& rank : ranks) {
    const auto own = std::ranges::find_if(findings, [&](const Finding& finding) {
      return finding.severity == Severity::problem && finding.rank == rank.number;
    });
    if (own == findings.end() || rank.difference) continue;
    rank.difference = {.kind = RankDifference::Kind::own_problem, .cause = own->cause};
  }
}

}  // namespace lowtide
