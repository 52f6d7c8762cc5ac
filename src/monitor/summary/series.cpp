#include "monitor/summary/series.h"

#include <algorithm>
#include <cmath>
#include <utility>

namespace lowtide {
namespace {

constexpr std::size_t most_buckets = 256;

}  // namespace

void Series::add(double position, const Row& row) {
  place({position, row});
  while (buckets_.size() > most_buckets) {
    width_ *= 2;
    for (const auto& bucket : std::exchange(buckets_, {})) place(bucket);
  }
}

void Series::place(const Bucket& bucket) {
  const auto index = [this](const Bucket& of) { return std::floor(of.position / width_); };
  if (buckets_.empty() || index(bucket) > index(buckets_.back())) {
    buckets_.push_back(bucket);
    return;
  }
  Row& kept = buckets_.back().row;
  const Bytes peak = std::max(kept.peak, bucket.row.peak);
  if (bucket.row.usage.total() < kept.usage.total()) kept = bucket.row;
  kept.peak = peak;
}

std::vector<Row> Series::rows() const {
  std::vector<Row> rows;
  rows.reserve(buckets_.size());
  for (const auto& bucket : buckets_) rows.push_back(bucket.row);
  return rows;
}

}  // namespace lowtide
