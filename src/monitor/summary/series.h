#pragma once

#include <vector>

#include "monitor/summary/row.h"

namespace lowtide {

/// Rows along an axis, in bounded memory: as the axis grows, buckets double in width. A bucket
/// keeps its lowest row, since a leak lifts the floor and a spike does not.
class Series {
 public:
  explicit Series(double width) : width_(width) {}

  void add(double position, const Row& row);
  [[nodiscard]] std::vector<Row> rows() const;

 private:
  struct Bucket {
    double position = 0;
    Row row;
  };

  void place(const Bucket& bucket);

  double width_;
  std::vector<Bucket> buckets_;
};

}  // namespace lowtide
