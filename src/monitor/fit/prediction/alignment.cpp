#include "monitor/fit/prediction/alignment.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <map>
#include <utility>

#include "monitor/fit/prediction/size_law.h"

namespace lowtide::fit::prediction {
namespace {

constexpr std::size_t longest_life = 6;      // longer ones would change with any added allocation
constexpr std::size_t matches_to_agree = 6;  // in a row, after the traces have differed
constexpr std::size_t longest_difference = 256;
constexpr std::size_t longest_look_ahead = 32;  // for a better agreement than the first
constexpr int max_times_lost = 32;

/// What identifies an allocation whatever the value is.
struct Outline {
  std::size_t frees_before = 0;
  std::size_t life = longest_life;  // in later allocations
  bool is_workspace = false;

  bool operator==(const Outline&) const = default;
};

std::vector<Outline> outlines_of(const Trace& trace) {
  std::vector<Outline> outlines;
  std::size_t frees = 0;
  for (const auto [kind, index] : trace.events) {
    if (kind == Event::Kind::allocate) {
      outlines.push_back({.frees_before = std::exchange(frees, 0),
                          .is_workspace = trace.allocations[index].plan.has_value()});
    } else if (kind == Event::Kind::free) {
      outlines[index].life = std::min(outlines.size() - 1 - index, longest_life);
      ++frees;
    }
  }
  return outlines;
}

class Aligner {
 public:
  Aligner(const Trace& trace, std::int64_t value, const Trace& other, std::int64_t other_value)
      : ours_(outlines_of(trace)),
        theirs_(outlines_of(other)),
        our_sizes_(trace.sizes()),
        their_sizes_(other.sizes()),
        our_value_(value),
        their_value_(other_value) {
    // Up to three axes may follow the value. Padding and varying lengths need the margin.
    const double cube =
        std::pow(static_cast<double>(other_value + 1) / static_cast<double>(value + 1), 3);
    least_ratio_ = std::min(cube, 1.0) / 8;
    greatest_ratio_ = std::max(cube, 1.0) * 8;
  }

  [[nodiscard]] std::vector<std::optional<Bytes>> align() {
    std::vector<std::optional<Bytes>> sizes(ours_.size());
    std::size_t ours = 0;
    std::size_t theirs = 0;
    for (int lost = 0; ours < ours_.size() && theirs < theirs_.size() && lost < max_times_lost;) {
      if (match(ours, theirs)) {
        sizes[ours++] = their_sizes_[theirs++];
        continue;
      }
      const auto skip = next_agreement(ours, theirs);
      lost += skip ? 0 : 1;
      const auto our_end =
          std::min(ours + (skip ? skip->first : longest_difference / 2), ours_.size());
      const auto their_end =
          std::min(theirs + (skip ? skip->second : longest_difference / 2), theirs_.size());
      // An added allocation changes the outlines of its neighbours, which their sizes still
      // identify.
      for (; ours < our_end; ++ours) {
        auto at = theirs;
        while (at < their_end && !is_exact_pair(ours, at)) ++at;
        if (at == their_end) continue;
        sizes[ours] = their_sizes_[at];
        theirs = at + 1;
      }
      theirs = their_end;
    }
    return sizes;
  }

 private:
  [[nodiscard]] bool match(std::size_t ours, std::size_t theirs) const {
    if (ours >= ours_.size() || theirs >= theirs_.size()) return false;
    if (ours_[ours] != theirs_[theirs]) return false;
    const auto ratio =
        static_cast<double>(their_sizes_[theirs]) / static_cast<double>(our_sizes_[ours]);
    return least_ratio_ <= ratio && ratio <= greatest_ratio_;
  }

  bool is_exact_pair(std::size_t ours, std::size_t theirs) {
    const std::array<SizeSample, 2> samples{
        {{our_value_, our_sizes_[ours]}, {their_value_, their_sizes_[theirs]}}};
    const auto [known, is_new] = exact_pairs_.try_emplace({samples[0].size, samples[1].size});
    if (is_new) known->second = SizeLaw(samples).is_exact();
    return known->second;
  }

  /// Nothing unless the next outlines match. Otherwise, how many of their sizes are related by an
  /// exact law.
  std::optional<std::size_t> agreement_at(std::size_t ours, std::size_t theirs) {
    for (std::size_t at = 0; at < matches_to_agree; ++at) {
      if (!match(ours + at, theirs + at)) return std::nullopt;
    }
    std::size_t exact = 0;
    for (std::size_t at = 0; at < matches_to_agree; ++at) {
      exact += is_exact_pair(ours + at, theirs + at) ? 1U : 0U;
    }
    return exact;
  }

  /// The allocations to skip in each trace. Layers look alike, so the first agreement may pair a
  /// layer with its neighbour, which only the sizes show.
  std::optional<std::pair<std::size_t, std::size_t>> next_agreement(std::size_t ours,
                                                                    std::size_t theirs) {
    std::optional<std::pair<std::size_t, std::size_t>> best;
    std::optional<std::size_t> best_agreement;
    for (std::size_t total = 1, most = longest_difference; total <= most; ++total) {
      for (std::size_t skip = 0; skip <= total; ++skip) {
        const auto agreement = agreement_at(ours + skip, theirs + total - skip);
        if (agreement <= best_agreement) continue;
        if (!best) most = total + longest_look_ahead;
        best = {skip, total - skip};
        best_agreement = agreement;
        if (agreement == matches_to_agree) return best;
      }
    }
    return best;
  }

  std::vector<Outline> ours_;
  std::vector<Outline> theirs_;
  std::vector<Bytes> our_sizes_;
  std::vector<Bytes> their_sizes_;
  std::int64_t our_value_;
  std::int64_t their_value_;
  double least_ratio_ = 0;
  double greatest_ratio_ = 0;
  std::map<std::pair<Bytes, Bytes>, bool> exact_pairs_;
};

}  // namespace

std::vector<std::optional<Bytes>> matching_sizes(const Trace& trace, std::int64_t value,
                                                 const Trace& other, std::int64_t other_value) {
  auto sizes = Aligner(trace, value, other, other_value).align();

  // An allocation with no match follows most of those that have its size.
  std::map<Bytes, std::map<Bytes, int>> votes;
  for (std::size_t at = 0; at < sizes.size(); ++at) {
    if (const auto size = sizes[at]) ++votes[trace.allocations[at].size][*size];
  }
  for (std::size_t at = 0; at < sizes.size(); ++at) {
    const auto& counts = votes[trace.allocations[at].size];
    if (sizes[at] || counts.empty()) continue;
    sizes[at] = std::ranges::max_element(counts, {}, &std::pair<const Bytes, int>::second)->first;
  }
  return sizes;
}

}  // namespace lowtide::fit::prediction
