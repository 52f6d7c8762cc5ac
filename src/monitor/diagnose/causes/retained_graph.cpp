#include <fmt/format.h>

#include "monitor/diagnose/causes/causes.h"
#include "monitor/diagnose/wording.h"

namespace lowtide {
namespace {

constexpr std::int64_t fewest_graphs = 8;

/// The holder with the most graphs, if that is several times what it began with.
std::optional<Sighting> find_keeper(const RunSummary& summary) {
  std::optional<Sighting> keeper;
  std::int64_t most = fewest_graphs - 1;
  for (const Sighting& seen : summary.censuses.sightings("step")) {
    const Holder& holder = *seen.holder;
    const auto graphs = figures::graphs(holder);
    const auto at_first = figure_in(&seen.history->steady.front(), holder, figures::graphs);
    const bool takes_a_name = keeper && keeper->holder->path && !holder.path;
    if (graphs <= most || graphs < 3 * at_first || takes_a_name) continue;
    most = graphs;
    keeper = seen;
  }
  return keeper;
}

/// What the process gained while the graphs multiplied, leaving out warm-up and other holders.
Bytes rise_with_graphs(const Sighting& keeper) {
  const auto unaccounted = [&](const Census& census) {
    Bytes level = census.level;
    for (const Holder& other : census.holdings.holders) {
      if (other.path != keeper.holder->path && !other.deep) level -= figures::anywhere(other);
    }
    return level;
  };
  const auto graphs_in = [&](const Census& census) {
    return figure_in(&census, *keeper.holder, figures::graphs);
  };
  Bytes rise = 0;
  const auto& censuses = keeper.history->steady;
  for (std::size_t at = 2; at < censuses.size(); ++at) {
    if (graphs_in(censuses[at]) > graphs_in(censuses[at - 1])) {
      rise += unaccounted(censuses[at]) - unaccounted(censuses[at - 1]);
    }
  }
  return rise;
}

/// A graph that has stopped growing, as in a bounded queue, explains no later growth.
bool goes_on_keeping(const Sighting& keeper) {
  constexpr std::int64_t uncountable = 1000;  // the probe follows a graph only so far
  const auto& censuses = keeper.history->steady;
  const auto graphs_in = [&](std::size_t at) {
    return figure_in(&censuses[at], *keeper.holder, figures::graphs);
  };
  return keeper.holder->graph_steps >= uncountable ||
         graphs_in(censuses.size() - 1) > graphs_in((censuses.size() - 1) / 2);
}

}  // namespace

void find_retained_graph(DiagnosisContext& context) {
  const auto keeper = find_keeper(context.summary);
  if (!keeper || context.has_named(*keeper->holder)) return;
  auto& growth = context.growths.trainer;
  const Census& census = *keeper->census;
  if (growth && goes_on_keeping(*keeper) && growth->unclaimed >= growth->trend.rise / 5) {
    // A graph's memory is out of a census's sight: saved tensors, or the heap that its nodes pin.
    context.claim(*growth, growth->unclaimed, "retained-graph", true);
  } else if (const Bytes rise = rise_with_graphs(*keeper); context.is_large(rise)) {
    context.add("retained-graph", rise, keeper->history->steady.front().time, census.time).summary =
        fmt::format("Memory climbs by {} as autograd graphs pile up.", format_size(rise));
  } else {
    return;
  }

  Finding& finding = context.findings.back();
  const Holder& holder = *keeper->holder;
  const bool is_sum = holder.graph_steps > holder.graphs;
  const auto deed = is_sum
                        ? "held a graph that reached across " + counted(holder.graph_steps, "step")
                        : "held " + counted(holder.graphs, "tensor") + " with their graphs";
  blame(finding, holder, census, deed + ' ' + when_of(census));
  finding.remedy = is_sum ? "Add `loss.item()` or `loss.detach()` to it, not the tensor itself."
                          : "Keep `loss.item()` or `output.detach()`, not the tensor itself.";
}

}  // namespace lowtide
