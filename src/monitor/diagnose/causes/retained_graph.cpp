#include "monitor/diagnose/causes/causes.h"

namespace lowtide {
namespace {

constexpr std::int64_t min_graphs = 8;

/// The holder with the most graphs, if that is several times what it began with.
std::optional<HolderRef> find_graph_holder(const RunSummary& summary) {
  std::optional<HolderRef> found;
  std::int64_t max_graphs = min_graphs - 1;
  for (const HolderRef& seen : summary.censuses.holders("step")) {
    const Holder& holder = *seen.holder;
    const auto graphs = graph_count(holder);
    const auto at_first = value_in(&seen.history->at_steps.front(), holder, graph_count);
    const bool would_lose_name = found && found->holder->path && !holder.path;
    if (graphs <= max_graphs || graphs < 3 * at_first || would_lose_name) continue;
    max_graphs = graphs;
    found = seen;
  }
  return found;
}

/// The holder's graphs in its process's census number `index`.
std::int64_t graphs_at(const HolderRef& seen, std::size_t index) {
  return value_in(&seen.history->at_steps[index], *seen.holder, graph_count);
}

/// How far the process grew while the graphs multiplied, leaving out warm-up and other holders.
Bytes rise_with_graphs(const HolderRef& seen) {
  const auto unaccounted = [&](const Census& census) {
    Bytes level = census.level;
    for (const Holder& other : census.holdings.holders) {
      if (other.path != seen.holder->path && !other.deep) level -= total_bytes(other);
    }
    return level;
  };
  Bytes rise = 0;
  const auto& censuses = seen.history->at_steps;
  for (std::size_t at = 2; at < censuses.size(); ++at) {
    if (graphs_at(seen, at) > graphs_at(seen, at - 1)) {
      rise += unaccounted(censuses[at]) - unaccounted(censuses[at - 1]);
    }
  }
  return rise;
}

/// Graphs that have stopped multiplying, as in a bounded queue, explain no later growth.
bool graphs_keep_growing(const HolderRef& seen) {
  constexpr std::int64_t uncountable = 1000;  // the probe follows a graph only so far
  const std::size_t last = seen.history->at_steps.size() - 1;
  return seen.holder->graph_steps >= uncountable ||
         graphs_at(seen, last) > graphs_at(seen, last / 2);
}

}  // namespace

void find_retained_graph(DiagnosisContext& context) {
  const auto seen = find_graph_holder(context.summary);
  if (!seen || context.has_named(*seen->holder)) return;
  auto& growth = context.growths.trainer;
  if (growth && graphs_keep_growing(*seen) && growth->unclaimed >= growth->trend.rise / 5) {
    // Claim all: a census cannot see a graph's saved tensors, nor the heap that its nodes pin.
    context.claim(evidence::RetainedGraph{}, *growth, growth->unclaimed, true);
  } else if (const Bytes rise = rise_with_graphs(*seen); context.is_large(rise)) {
    context.add(evidence::RetainedGraph{}, rise, seen->history->at_steps.front().time,
                seen->census->time);
  } else {
    return;
  }
  set_holder(context.findings.back(), *seen->holder, *seen->census);
}

}  // namespace lowtide
