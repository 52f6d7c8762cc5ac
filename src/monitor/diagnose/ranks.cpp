#include "monitor/diagnose/ranks.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <functional>

namespace lowtide {
namespace {

constexpr Bytes least_difference = 64 * MiB;

std::optional<Bytes> ram_of(const Row& row) {
  return row.usage.total();
}

std::optional<double> rise_in(const RankHistory& history, const Window& judged,
                              const Measure& measure) {
  Window own{.by_epoch = judged.by_epoch,
             .rows = (judged.by_epoch ? history.by_epoch : history.by_time).rows(),
             .pauses = judged.pauses};
  std::erase_if(own.rows, [&](const Row& row) {
    return row.time < judged.rows.front().time || row.time > judged.rows.back().time;
  });
  const auto trend = own.trend(measure);
  return trend ? std::optional(trend->rise) : std::nullopt;
}

struct RankRise {
  double bytes = 0;
  std::int64_t rank = 0;
};

/// The largest first. Empty unless every rank's is known.
std::vector<RankRise> rises_in(const RunSummary& summary, const Growth& growth) {
  std::vector<RankRise> rises;
  for (const auto& [rank, history] : summary.ranks.all()) {
    const auto rise = rise_in(history, growth.window, growth.measure);
    if (!rise) return {};
    rises.push_back({*rise, rank});
  }
  std::ranges::sort(rises, std::greater(), &RankRise::bytes);
  return rises;
}

void settle_by_growth(Finding& finding, const Growth& growth, const std::vector<RankRise>& rises) {
  const auto claimed = static_cast<double>(finding.bytes);
  const RankRise& top = rises.front();
  const double next = rises.size() > 1 ? std::max(rises[1].bytes, 0.0) : 0;
  if (top.bytes < claimed / 2 || next > top.bytes / 4) {
    // Several grow, but a census may have shown that this cause is one rank's.
    const auto blamed = std::ranges::find(rises, finding.rank, &RankRise::rank);
    if (blamed != rises.end() && blamed->bytes < 0.75 * claimed) finding.rank.reset();
    return;
  }
  finding.rank = top.rank;
  if (rises.size() == 1) return;
  const auto [lowest, highest] = std::ranges::minmax(rises, {}, &RankRise::rank);
  tell(finding, fmt::format("Of ranks {} {} {}, only rank {} grows so.", lowest.rank,
                            rises.size() == 2 ? "and" : "to", highest.rank, top.rank));
  finding.evidence.push_back(fmt::format("Rank {} grows {}, and the others at most {}.", top.rank,
                                         growth.pace_of(growth.rate_of(top.bytes)),
                                         growth.pace_of(growth.rate_of(next))));
}

/// Whether the holder is about as large on another rank.
bool is_held_elsewhere(const RunSummary& summary, const Finding& finding) {
  std::int64_t here = 0;
  std::int64_t elsewhere = 0;
  for (const Sighting& sighting : summary.censuses.sightings()) {
    if (sighting.holder->path != finding.holder) continue;
    auto& most = sighting.census->rank == finding.rank ? here : elsewhere;
    most = std::max(most, figures::anywhere(*sighting.holder));
  }
  return elsewhere > here / 2;
}

void single_out_by(std::vector<Rank>& ranks, const Measure& measure, std::string_view where) {
  std::vector<Bytes> sizes;
  for (const Rank& rank : ranks) {
    if (const auto size = measure(rank.level)) sizes.push_back(*size);
  }
  if (sizes.empty()) return;
  std::ranges::sort(sizes);
  const Bytes usual = sizes[(sizes.size() - 1) / 2];
  for (Rank& rank : ranks) {
    const Bytes size = measure(rank.level).value_or(0);
    if (rank.difference || size - usual < std::max(least_difference, usual / 5)) continue;
    rank.difference = fmt::format("Rank {} holds {} {}, where the median rank holds {}.",
                                  rank.number, format_size(size), where, format_size(usual));
  }
}

}  // namespace

std::vector<Rank> ranks_of(const RunSummary& summary, const std::optional<Window>& window) {
  std::vector<Rank> ranks;
  for (const auto& [number, history] : summary.ranks.all()) {
    Rank& rank = ranks.emplace_back(Rank{.number = number, .level = history.level()});
    if (const auto rise = window ? rise_in(history, *window, ram_of) : std::nullopt) {
      rank.rise = std::llround(*rise);
    }
  }
  return ranks;
}

void settle_ranks(DiagnosisContext& context) {
  for (std::size_t at = 0; at < context.findings.size(); ++at) {
    Finding& finding = context.findings[at];
    const Growth* growth = context.growth_behind(at);
    const auto rises =
        growth != nullptr ? rises_in(context.summary, *growth) : std::vector<RankRise>{};
    if (growth != nullptr && !rises.empty()) {
      settle_by_growth(finding, *growth, rises);
    } else if (finding.holder && is_held_elsewhere(context.summary, finding)) {
      finding.rank.reset();
    }
  }
}

void single_out(std::vector<Rank>& ranks, const std::vector<Finding>& findings) {
  for (Rank& rank : ranks) rank.difference.reset();
  if (ranks.size() < 2) return;
  single_out_by(ranks, ram_of, "with its workers");
  single_out_by(ranks, &Row::gpu, "on the GPU");
  for (Rank& rank : ranks) {
    const auto own = std::ranges::find_if(findings, [&](const Finding& finding) {
      return finding.severity == Severity::problem && finding.rank == rank.number;
    });
    if (own == findings.end() || rank.difference) continue;
    rank.difference = fmt::format("Rank {} has a problem of its own: {}.", rank.number, own->cause);
  }
}

}  // namespace lowtide
