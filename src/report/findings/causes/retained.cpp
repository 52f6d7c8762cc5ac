#include <algorithm>

#include "report/findings/causes/causes.h"
#include "report/findings/causes/remedies.h"
#include "report/findings/phrases.h"

// The sentences on what a variable or a cycle keeps.
namespace lowtide {
namespace {

void describe_views(FindingWriter& out) {
  if (!is_mostly_views(out.holder)) return;
  out.summary("Each item is a small slice that keeps a much larger tensor in memory.");
  const Bytes held = total_bytes(out.holder);
  out.evidence("They are small views that pin large storages: they show {} of that.",
               format_size(std::max<Bytes>(held - out.holder.beyond_views, 0)));
}

}  // namespace

void write(FindingWriter& out, const evidence::RetainedGraph& graph) {
  const Holder& holder = out.holder;
  if (!out.finding.growth && !out.finding.census_growth)
    out.summary("{} use climbs by {}.", out.memory, out.size);
  out.summary("{} keeps earlier results with all the working data behind them.",
              out.finding.seen ? capitalized(name_plainly(holder)) : "The job");
  if (holder.graph_steps > holder.graphs / std::max<std::int64_t>(holder.instances, 1)) {
    out.holder_evidence("held a graph that reached across at least {} {}",
                        format_count(holder.graph_steps, graph.trains ? "step" : "call"), out.when);
  } else {
    out.holder_evidence("held {} with their autograd graphs {}",
                        format_count(holder.graphs, "tensor"), out.when);
  }
  out.remedy("{}", remedy_for_graphs(holder, graph.trains, out.finding.os));
  if (!holder.keeper && !is_mostly_views(holder) && holder.bytes > out.finding.bytes / 2) {
    out.remedy("The tensors themselves take {}, so keep fewer of them too.",
               format_size(holder.bytes));
  }
  for (const Holder& other : graph.others) {
    out.remedy("Do the same for {}, at `{}`.", name_variable(other.path.value_or("?")),
               other.addition.value_or(Addition{}).line.value_or("?"));
  }
}

void write(FindingWriter& out, const evidence::RetainedObjects& objects) {
  const auto tensors =
      out.holder.tensors > 0 ? " in " + format_count(out.holder.tensors, "tensor") : "";
  out.blame_holder("keeps more and more data");
  out.holder_evidence("held {}{} {}", format_size(out.holder.bytes), tensors, out.when);
  describe_views(out);
  for (const Holder& other : objects.others) {
    out.evidence("The same line adds to `{}`, which held {}.", other.path.value_or("?"),
                 format_size(other.bytes));
  }
  out.remedy("{}", remedy_for_objects(out.holder, out.finding.os));
}

void write(FindingWriter& out, const evidence::RetainedOpaqueObjects& /*objects*/) {
  out.blame_holder("keeps more and more of a library's objects, such as open files");
  out.holder_evidence("held {} of an extension's types {}",
                      format_count(out.holder.opaque, "object"), out.when);
  if (out.holder.item_kind) out.evidence("Its items are of type `{}`.", *out.holder.item_kind);
  out.remedy("{}", remedy_for_handles(out.holder));
}

void write(FindingWriter& out, const evidence::UncollectedCycles& /*cycles*/) {
  if (!out.finding.growth) out.summary("{} use climbs until Python next cleans up.", out.memory);
  out.summary(
      "Data that the job is done with is freed late, because its parts refer to each other.");
  out.evidence("{} was garbage {}, kept by reference cycles{}{}.",
               format_size(total_bytes(out.holder)), out.when,
               out.holder.kind ? " among " + *out.holder.kind : "",
               out.holder.path ? ", through `" + *out.holder.path + '`' : "");
  out.evidence("No variable reaches it. It has {}.", format_count(out.holder.tensors, "tensor"));
  out.remedy("{}", remedy_for_cycle(out.holder));
  if (out.holder.keeper) return;  // the collector cannot see all of a graph
  out.offer_fix("frees it sooner");
  if (!out.finding.ran_with_fix) return;
  out.evidence(
      "`--fix` collects only as often as it can afford, and never in a forked process or while the "
      "job has the collector off.");
}

void write(FindingWriter& out, const evidence::GpuGrowth& growth) {
  out.blame_holder("keeps more and more results on the GPU");
  out.holder_evidence("held {} on the device{} {}", format_size(out.holder.device),
                      out.holder.graphs > 0 ? ", and autograd graphs," : "", out.when);
  if (growth.is_allocated) {
    out.evidence("These are the bytes that live tensors have allocated.");
  } else {
    out.evidence("This is the driver's count, which includes what torch has merely reserved.");
  }
  describe_views(out);
  if (!out.finding.seen) {
    out.remedy("Keep `.item()` or `.detach().cpu()` of each result, not the tensor on the GPU.");
  } else if (out.holder.graphs > 0) {
    out.remedy("{}", remedy_for_graphs(out.holder, true, out.finding.os));
  } else {
    out.remedy("{}", remedy_for_objects(out.holder, out.finding.os));
  }
  if (out.holder.device > out.finding.bytes / 4 && !out.holder.keeper &&
      !is_mostly_views(out.holder)) {
    out.remedy("`.detach().cpu()` moves what you must keep to RAM.");
  }
}

}  // namespace lowtide
