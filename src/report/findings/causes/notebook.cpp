#include "report/findings/causes/causes.h"

// The sentences on what a notebook keeps beside the user's variables.
namespace lowtide {

void write(FindingWriter& out, const evidence::KeptByNotebook& kept) {
  const auto holder = out.finding.holder.value_or("");
  if (kept.keeper == "traceback") {
    out.summary("The notebook's last error keeps {} of {}.", out.size, out.memory);
    out.evidence(
        "`{}` keeps the local variables of every call that the error left, for `%debug`. No "
        "variable of the notebook holds this memory, so `del` cannot free it.",
        holder);
    out.remedy(
        "Run a cell with `1 / 0`, which replaces that error, and then one with `import gc; "
        "gc.collect()`.");
    return;
  }
  out.summary("The notebook keeps the values that its cells have shown: {} of {} in `{}`.",
              out.size, out.memory, holder);
  out.evidence(
      "IPython keeps each cell's last value in `Out`, and as `_` and `_7`. No other variable holds "
      "this memory. The line is that of the largest value.");
  out.remedy(
      "Run `%reset -f out`, and then `get_ipython().user_ns_hidden.clear()` for what that "
      "leaves. End such a line with `;`, or `print` what you want to see.");
}

}  // namespace lowtide
