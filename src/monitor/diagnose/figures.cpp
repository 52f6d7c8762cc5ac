#include "monitor/diagnose/figures.h"

#include <algorithm>

namespace lowtide {

std::int64_t figures::bytes(const Holder& holder) {
  return holder.bytes;
}
std::int64_t figures::anywhere(const Holder& holder) {
  return holder.bytes + holder.shared + holder.device;
}
std::int64_t figures::graphs(const Holder& holder) {
  return holder.graphs + holder.graph_steps;
}
std::int64_t figures::like_weights(const Holder& holder) {
  return holder.like_weights;
}

std::int64_t figure_in(const Census* census, const Holder& holder, Figure figure) {
  std::int64_t total = 0;
  if (census == nullptr) return total;
  for (const Holder& other : census->holdings.holders) {
    if (other.path == holder.path && (holder.path || other.kind == holder.kind)) {
      total = std::min(total + figure(other), max_bytes);
    }
  }
  return total;
}

bool is_mostly_on_gpu(const Holder& holder) {
  return holder.device > holder.bytes;
}

}  // namespace lowtide
