#include <algorithm>

#include "report/findings/causes/causes.h"
#include "report/findings/causes/copies.h"
#include "report/findings/phrases.h"

// The sentences on validations.
namespace lowtide {
namespace {

void advise_on_gradients(FindingWriter& out) {
  out.remedy("Call the model under `torch.no_grad()`, or in `with lowtide.validation(model):`.");
}

void advise_on_outputs(FindingWriter& out, const CopyOrigin& origin) {
  if (origin.call != "Trainer") {
    out.remedy(
        "Reduce each batch to what the metric needs, such as counts or predicted classes, before "
        "you keep it.");
    return;
  }
  out.remedy(
      "Give the `Trainer` a `preprocess_logits_for_metrics` that reduces each batch to what the "
      "metric needs, such as `lambda logits, labels: (logits[0] if isinstance(logits, tuple) else "
      "logits).argmax(-1)`. `compute_metrics` then gets that in place of the logits, so take the "
      "same step out of it.");
  if (out.finding.on_gpu) {
    out.remedy("If it needs all the logits, `eval_accumulation_steps=1` gathers them in RAM.");
  }
}

}  // namespace

void write(FindingWriter& out, const evidence::ValidationHolder& validation) {
  using enum evidence::ValidationHolder::Contents;
  const CopyOrigin origin = out.holder.origin.value_or(CopyOrigin{});
  const auto holder = describe_copy(out.holder);
  out.summary("{} takes {} of extra {}.",
              validation.follows_training ? "Validation" : "A pass over the data", out.size,
              out.memory);
  if (validation.peak) out.evidence("The job peaks at {} in it.", format_size(*validation.peak));
  if (validation.follows_training) {
    out.setting("{}", validation.contents == weights_backup ? skip_validation : less_validation);
  }
  if (validation.contents == graphs) {
    out.summary(
        "{} keeps every output with the working data behind it, since gradients are left on.",
        holder);
    if (out.holder.graphs > 0) {
      out.evidence("A census {} found {} with a graph there.", out.when,
                   format_count(out.holder.graphs, "tensor"));
    }
    advise_on_gradients(out);
    return;
  }
  out.evidence("At a census {}, it had {}{}.", out.when,
               format_size(std::min(validation.held, out.finding.bytes)),
               validation.held < out.finding.bytes / 10 * 9 ? " of that" : "");
  if (validation.contents == outputs) {
    out.summary("{} gathers the outputs of every batch.", holder);
    advise_on_outputs(out, origin);
    return;
  }
  out.summary("{} is a {} of the weights.", holder, origin.restored_at ? "backup" : "copy");
  advise_on_backup(out, origin);
  if (validation.has_average) {
    out.remedy(
        "Or keep the averages in a `lowtide.EMA`, which `with lowtide.validation({}, ema=ema):` "
        "swaps in and out with no backup.",
        origin.source.value_or("model"));
  }
}

void write(FindingWriter& out, const evidence::ValidationPeak& validation) {
  out.summary("Validation takes {} more {} than training{}.", out.size, out.memory,
              validation.has_gradients ? ", since gradients are left on" : "");
  const Bytes rest = validation.peak - validation.training_peak - out.finding.bytes;
  out.evidence("It reaches {}, where training had reached {}.{}", format_size(validation.peak),
               format_size(validation.training_peak),
               rest > out.finding.bytes / 20
                   ? " The other " + format_size(rest) +
                         " is loader workers', or is in use outside validation too."
                   : "");
  if (validation.has_gradients) {
    out.evidence("Autograd records graphs there, and no backward follows.");
    advise_on_gradients(out);
    out.setting("Lower the validation batch size, or turn validation off.");
  } else {
    out.saves_at_most();
    out.remedy(
        "Lower the validation batch size, or make room with `lowtide.validation(model, "
        "park=[optimizer])`.");
  }
}

}  // namespace lowtide
