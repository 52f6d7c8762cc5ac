#include "report/findings/causes/causes.h"
#include "report/findings/phrases.h"

// The sentences on what a variable or a cycle keeps.
namespace lowtide {

void write(FindingWriter& out, const evidence::RetainedGraph& /*graph*/) {
  if (!out.finding.growth) out.summary("Memory climbs by {} as autograd graphs pile up.", out.size);
  if (out.holder.graph_steps > out.holder.graphs) {  // a running sum of losses
    out.name_holder("held a graph that reached across {} {}",
                    format_count(out.holder.graph_steps, "step"), out.when);
    out.remedy("Add `loss.item()` or `loss.detach()` to it, not the tensor itself.");
  } else {
    out.name_holder("held {} with their graphs {}", format_count(out.holder.graphs, "tensor"),
                    out.when);
    out.remedy("Keep `loss.item()` or `output.detach()`, not the tensor itself.");
  }
}

void write(FindingWriter& out, const evidence::RetainedObjects& /*objects*/) {
  const auto tensors =
      out.holder.tensors > 0 ? " in " + format_count(out.holder.tensors, "tensor") : "";
  out.name_holder("held {}{} {}", format_size(out.holder.bytes), tensors, out.when);
  out.remedy(
      "Keep less there: clear it, bound it, or store numbers rather than whole tensors, arrays or "
      "figures.");
}

void write(FindingWriter& out, const evidence::RetainedOpaqueObjects& /*objects*/) {
  out.name_holder("held {} of an extension's types {}", format_count(out.holder.opaque, "object"),
                  out.when);
  out.remedy("Clear it or bound it: each of those objects may own native memory.");
}

void write(FindingWriter& out, const evidence::UncollectedCycles& /*cycles*/) {
  if (!out.finding.growth) out.summary("Memory climbs until Python's collector runs.");
  out.summary("{} was garbage {}, kept by reference cycles{}.",
              format_size(total_bytes(out.holder)), out.when,
              out.holder.kind ? " among " + *out.holder.kind : "");
  out.evidence("No variable reaches it. It has {}.", format_count(out.holder.tensors, "tensor"));
  out.remedy(
      "Break the cycle, with a `weakref` or by clearing the reference back, or call `gc.collect()` "
      "once an epoch.");
  if (out.finding.ran_with_fix) {
    out.remedy(
        "`--fix` collects only as often as it can afford, and never in a forked process or while "
        "the job has the collector off.");
  } else {
    out.remedy("`--fix` collects it with no change to the job.");
  }
}

void write(FindingWriter& out, const evidence::GpuGrowth& growth) {
  out.name_holder("held {} on the device{} {}", format_size(out.holder.device),
                  out.holder.graphs > 0 ? ", and autograd graphs," : "", out.when);
  if (growth.is_allocated) {
    out.evidence("These are the bytes that live tensors have allocated.");
  } else {
    out.evidence("This is the driver's count, which includes what torch has merely reserved.");
  }
  out.remedy(
      "Keep `.item()` or `.detach().cpu()` of what each step leaves, not the device tensor.");
}

}  // namespace lowtide
