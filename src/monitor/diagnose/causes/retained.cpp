#include <algorithm>

#include "monitor/diagnose/causes/causes.h"
#include "monitor/diagnose/causes/holder_claims.h"

// Detectors of what Python objects keep alive in a trainer.
namespace lowtide {
namespace {

constexpr double min_holder_growth = 16.0 * MiB;
constexpr std::size_t max_holders_named = 3;
constexpr std::int64_t min_graphs = 8;

bool have_same_line(const Holder& one, const Holder& other) {
  return one.addition && other.addition && one.addition->line == other.addition->line;
}

/// The same holder on several ranks makes one finding, and so do holders that one line adds to.
std::vector<std::vector<HolderGrowth>> group_alike(const std::vector<HolderGrowth>& holders) {
  std::vector<std::vector<HolderGrowth>> groups;
  for (const HolderGrowth& grown : holders) {
    if (grown.holder->graphs > grown.holder->tensors / 4) continue;  // that is retained-graph
    auto group = std::ranges::find_if(groups, [&](const auto& known) {
      const Holder& first = *known.front().holder;
      return first.path == grown.holder->path || have_same_line(first, *grown.holder);
    });
    if (group == groups.end()) group = groups.emplace(group);
    group->push_back(grown);
  }
  if (groups.size() > max_holders_named) groups.resize(max_holders_named);
  return groups;
}

evidence::RetainedObjects evidence_of(const std::vector<HolderGrowth>& group) {
  evidence::RetainedObjects objects;
  for (const HolderGrowth& grown : group) {
    const auto& path = grown.holder->path;
    const bool is_new = path != group.front().holder->path &&
                        std::ranges::count(objects.others, path, &Holder::path) == 0;
    if (is_new && objects.others.size() < max_holders_named)
      objects.others.push_back(*grown.holder);
  }
  return objects;
}

/// What the holders would have by the end of the run, at the pace of their growth.
Bytes held_at_end(const std::vector<HolderGrowth>& group, const DiagnosisContext& context) {
  double bytes = 0;
  for (const HolderGrowth& grown : group) {
    const Seconds since = context.summary.duration() - grown.peak->time;
    bytes += static_cast<double>(grown.holder->bytes) + (grown.per_second * since);
  }
  return static_cast<Bytes>(std::min(bytes, static_cast<double>(max_bytes)));
}

/// How strongly the statement that sets a holder points to it as the cause. Anything computed from
/// a state that is carried across steps has as long a graph as that state, so the length alone
/// cannot tell them apart.
std::int64_t blame_for(const Holder& holder) {
  const auto how = holder.addition.value_or(Addition{}).how;
  if (how == "carry" || how == "in_place") return 4;
  return how.empty() || how == "assign" ? 1 : 2;
}

bool graphs_have_multiplied(const HolderRef& seen) {
  const auto at_first = value_in(&seen.history->at_steps.front(), *seen.holder, graph_count);
  return graph_count(*seen.holder) >= std::max(min_graphs, 2 * at_first);
}

std::optional<HolderRef> find_graph_holder(const RunSummary& summary) {
  const auto rank = [](const Holder& holder) {
    return std::pair(holder.path.has_value(), graph_count(holder) * blame_for(holder));
  };
  std::optional<HolderRef> found;
  for (const HolderRef& seen : summary.censuses.holders("step")) {
    if (graphs_have_multiplied(seen) && (!found || rank(*seen.holder) > rank(*found->holder))) {
      found = seen;
    }
  }
  return found;
}

/// The graphs stay for as long as any holder keeps them, so the user must hear of them all.
evidence::RetainedGraph evidence_of(const HolderRef& seen, const RunSummary& summary) {
  evidence::RetainedGraph graph{.trains = summary.trains()};
  for (const Holder& other : seen.census->holdings.holders) {
    const bool is_cause = blame_for(other) > 1 && !have_same_line(other, *seen.holder);
    if (is_cause && graph.others.size() < max_holders_named &&
        graphs_have_multiplied({&other, seen.census, seen.history})) {
      graph.others.push_back(other);
    }
  }
  return graph;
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
  const std::size_t last = seen.history->at_steps.size() - 1;
  // The probe follows a graph only so far, and so a long one may seem to have stopped.
  const bool is_long = seen.holder->graph_steps >= min_graphs &&
                       graphs_at(seen, last) >= graph_count(*seen.holder) / 10 * 9;
  return is_long || graphs_at(seen, last) > graphs_at(seen, last / 2);
}

}  // namespace

void find_retained_objects(DiagnosisContext& context) {
  auto& growth = context.growths.trainer;
  for (const auto& group : group_alike(context.growing_holders(growth, &Holder::bytes))) {
    const HolderGrowth& largest = group.front();
    if (context.has_named(*largest.holder)) continue;
    double bytes = 0;
    for (const HolderGrowth& grown : group) {
      bytes += growth ? grown.rise_over(growth->window)
                      : static_cast<double>(std::min(grown.amount, grown.process_rise()));
    }
    if (growth && std::min(bytes, growth->unclaimed) >= min_holder_growth) {
      if (!largest.holder->path && !growth->is_mostly_unclaimed()) continue;
      Finding& finding = claim_for_holder(context, evidence_of(group), *growth, bytes, largest);
      // What the process added before the window may have been something else's.
      const Bytes in_window = finding.growth.value_or(GrowthShare{}).bytes;
      finding.bytes = std::min(finding.bytes, std::max(in_window, held_at_end(group, context)));
    } else if (!growth && context.is_large(static_cast<Bytes>(bytes))) {
      set_holder(context.add(evidence_of(group), static_cast<Bytes>(bytes), largest), largest);
      excuse_if_bounded(context, context.findings.back());
    } else {
      continue;
    }
    const auto is_elsewhere = [&](const auto& grown) {
      return grown.peak->pid != largest.peak->pid;
    };
    if (std::ranges::any_of(group, is_elsewhere)) context.findings.back().rank.reset();
  }
}

void find_uncollected_cycles(DiagnosisContext& context) {
  const Census* worst = nullptr;
  const Census* first = nullptr;
  Holder garbage;
  for (const auto& [pid, history] : context.summary.censuses.of_trainers()) {
    for (const Census& census : history.at_steps) {
      const Holder seen = census.holdings.garbage.value_or(Holder{});
      if (total_bytes(seen) <= total_bytes(garbage)) continue;
      garbage = seen;
      worst = &census;
      first = &history.at_steps.front();
    }
  }
  if (worst == nullptr) return;
  const Bytes bytes = total_bytes(garbage);
  const Bytes rise = worst->level - first->level;
  const bool has_graphs = garbage.graphs >= 8;  // which hold more than a census can see
  auto& growth =
      is_mostly_on_gpu(garbage) ? context.growths.gpu_allocated : context.growths.trainer;
  if (growth && (bytes >= rise / 5 || has_graphs) && growth->unclaimed >= growth->trend.rise / 5) {
    double share = static_cast<double>(bytes) / static_cast<double>(std::max(rise, bytes));
    if (share >= 0.5 || has_graphs) share = 1;
    context.claim(evidence::UncollectedCycles{}, *growth, growth->trend.rise * share, true);
  } else if (context.is_large(std::min(bytes, rise))) {
    context.add(evidence::UncollectedCycles{}, bytes, first->time, worst->time);
  } else {
    return;
  }
  Finding& finding = context.findings.back();
  finding.on_gpu = is_mostly_on_gpu(garbage);
  set_holder(finding, garbage, *worst);
}

void find_retained_graph(DiagnosisContext& context) {
  const auto seen = find_graph_holder(context.summary);
  if (!seen || context.has_named(*seen->holder)) return;
  auto graph = evidence_of(*seen, context.summary);
  Holder holder = *seen->holder;
  if (const auto steps = seen->census->holdings.steps; steps > 0) {
    holder.graph_steps = std::min(holder.graph_steps, steps);  // earlier recordings hold a sum
  }
  auto& growth = context.growths.trainer;
  if (growth && graphs_keep_growing(*seen) && growth->unclaimed >= growth->trend.rise / 5) {
    // Claim all: a census cannot see a graph's saved tensors, nor the heap that its nodes pin.
    claim_for_holder(context, std::move(graph), *growth, growth->unclaimed, holder, *seen->census);
  } else if (const Bytes rise = rise_with_graphs(*seen); context.is_large(rise)) {
    const Seconds from = seen->history->at_steps.front().time;
    set_holder(context.add(std::move(graph), rise, from, seen->census->time), holder,
               *seen->census);
  }
}

}  // namespace lowtide
