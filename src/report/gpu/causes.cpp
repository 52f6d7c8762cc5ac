#include <fmt/format.h>
#include <fmt/ranges.h>

#include <ranges>

#include "report/findings/causes/causes.h"
#include "report/findings/phrases.h"
#include "report/gpu/gpu_report.h"

// The sentences of each pattern in diagnose/gpu/suspects.h.
namespace lowtide::gpu_text {
namespace {

constexpr std::size_t max_names = 3;

struct Writer {
  FindingWriter& out;
  const GpuSuspect& suspect;
  const GpuMemory& memory;
  const GpuAccount& account = memory.account;
  std::string room = size_or_unknown(memory.room());
  std::string floor = format_size(memory.needs.floor());
  std::string for_batch = describe_need(memory, memory.needs.for_batch());
};

/// "`a`, `b`, `c` and 2 more"
std::string list_names(const std::vector<std::string>& names) {
  const auto text = fmt::format("`{}`", fmt::join(names | std::views::take(max_names), "`, `"));
  return names.size() > max_names ? fmt::format("{} and {} more", text, names.size() - max_names)
                                  : text;
}

std::string model_names(const GpuSuspect& suspect, std::optional<std::string> GpuModel::* name) {
  std::vector<std::string> names;
  names.reserve(suspect.models.size());
  for (const GpuModel& model : suspect.models) names.push_back((model.*name).value_or(model.type));
  return list_names(names);
}

/// Says that the largest owner keeps `what`: plainly in the summary, and exactly in the evidence.
void write_owner(Writer& text, std::string_view what) {
  const GpuOwner owner = text.suspect.owner.value_or(GpuOwner{});
  const Holder holder{.path = owner.holder, .kind = owner.type, .items = owner.items};
  const bool is_all = owner.bytes >= text.suspect.bytes - (text.suspect.bytes / 100);
  text.out.summary("{} {} {} of {} on the GPU.", capitalized(name_plainly(holder)),
                   is_all ? "keeps" : "and others keep", text.out.size, what);
  text.out.evidence("{} holds {}.", describe_holder(holder), format_size(owner.bytes));
}

/// The best options and, if none is enough, what else would help.
void write_ways_to_fit(Writer& text, std::size_t max_options = 3) {
  if (write_options(text.out, text.memory, max_options)) return;
  const char* way = text.suspect.pattern == GpuPattern::training_state
                        ? "train fewer weights, as LoRA does, quantize them, or use more GPUs."
                        : "use shorter inputs or a lower resolution.";
  text.out.remedy("{}", capitalized((text.memory.options.empty() ? "" : "or ") + std::string(way)));
}

/// Says how much of the step the figures rest on.
void write_basis(Writer& text) {
  if (text.account.stage != GpuStage::forward) return;
  if (text.memory.needs.basis == GpuNeeds::Basis::whole) return;
  std::int64_t done = 0;
  std::int64_t count = 0;
  for (const GpuBlocks& blocks : text.account.step.blocks) {
    done += blocks.done;
    count += blocks.count;
  }
  if (done >= count) {
    text.out.evidence("The forward pass had not ended, so the step may need more.");
  } else {
    text.out.evidence("Only {} of {} blocks had run, so the step may need more.", done, count);
  }
}

/// A statement that runs no model, such as one that makes a large tensor.
void write_large_request(Writer& text) {
  text.out.summary("One line asks for {} on top of the {} in use, and the GPU has room for {}.",
                   size_or_unknown(text.account.requested), format_size(text.account.allocated),
                   text.room);
  text.out.saves_unknown();
  text.out.remedy("Keep that tensor on the CPU, or move it to the GPU a part at a time.");
}

void write_activations(Writer& text) {
  if (text.memory.is_oom() && text.account.phase == "set-up" &&
      text.account.stage == GpuStage::other) {
    write_large_request(text);
    return;
  }
  const auto batch = text.account.step.batch_size;
  text.out.summary(
      "{} needs {} on top of the {} that any batch needs, and the GPU has room for {}.",
      batch ? fmt::format("A batch of {}", *batch) : "The batch", text.for_batch, text.floor,
      text.room);
  write_basis(text);
  if (const auto& owner = text.suspect.owner; owner && owner->holder) {
    text.out.evidence("`{}` saves most for backward.", *owner->holder);
  }
  write_ways_to_fit(text);
  if (text.account.steps == 0 && text.account.step.eval_mode && text.account.step.grad_enabled) {
    text.out.remedy("If this pass only evaluates, run it under `torch.no_grad()`.");
  }
}

void write_large_input(Writer& text) {
  const GpuStep& step = text.account.step;
  text.out.summary(
      "An input of {}, where {} is usual, needs {} on top of {}, and the GPU has room for {}.",
      format_shape(step.input_shape), format_shape(step.usual_shape), text.for_batch, text.floor,
      text.room);
  if (step.usual_peak) text.out.evidence("Usual steps peak at {}.", format_size(*step.usual_peak));
  write_basis(text);
  text.out.saves_unknown();
  if (!text.memory.options.empty()) write_ways_to_fit(text, 1);
  text.out.remedy("{} the inputs' length or resolution, or batch them by their total size.",
                  text.memory.options.empty() ? "Cap" : "Or cap");
}

void write_training_state(Writer& text) {
  const GpuNeeds& needs = text.memory.needs;
  if (needs.gradients == 0) {
    text.out.summary(
        "The model is too large for this GPU: before any batch it takes at least {}, and there is "
        "room for {}.",
        text.floor, text.room);
  } else {
    text.out.summary(
        "The weights, gradients and optimizer need {} at any batch size, and the GPU has room for "
        "{}.",
        text.floor, text.room);
  }
  const Bytes rest = needs.floor() - needs.weights - needs.gradients - needs.optimizer;
  std::vector<std::string> parts;
  for (const auto& [name, bytes] : {std::pair("weights", needs.weights),
                                    {"gradients", needs.gradients},
                                    {"optimizer state", needs.optimizer},
                                    {"temporaries and other tensors", rest}}) {
    if (bytes > 0) parts.push_back(fmt::format("{} of {}", format_size(bytes), name));
  }
  if (needs.for_batch() > needs.floor() / 4) {
    text.out.summary("The batch needs {} more.", text.for_batch);
  }
  text.out.evidence("That is {}.", fmt::join(parts, ", "));
  write_ways_to_fit(text);
}

void write_validation_work(Writer& text) {
  text.out.summary(
      "Validation needs {} on top of the {} that training keeps, and the GPU has room for {}.",
      text.for_batch, text.floor, text.room);
  write_ways_to_fit(text);
}

void advise_on_copy(Writer& text) {
  switch (text.suspect.cause) {
    case Cause::save_spike:
      text.out.remedy("Save with `lowtide.save(state, path)`, which makes no copy on the GPU.");
      break;
    case Cause::load_spike:
      text.out.remedy(
          R"(Load with `lowtide.load(path, into=model)`, or with `map_location="cpu"`.)");
      break;
    case Cause::validation_spike:
      text.out.remedy(
          "`with lowtide.validation(model, ema=ema):` swaps averages in and out with no backup.");
      text.out.setting("{}", skip_validation);
      break;
    default:
      text.out.remedy("Delete it once it is applied, or keep it on the CPU or on disk.");
  }
}

void write_other_process(Writer& text) {
  text.out.summary("Other programs hold {}{} of the GPU's {}, which leaves {} for the job.",
                   text.suspect.is_certain ? "" : "about ", text.out.size,
                   size_or_unknown(text.account.capacity), text.room);
  if (!text.suspect.is_certain) {
    text.out.evidence("NVML did not show whose it is, so a library in the job itself may hold it.");
  }
  const auto& neighbours = text.account.neighbours;
  for (const GpuNeighbour& other : neighbours) {
    text.out.evidence("Process {}{} holds {}.", other.pid, other.in_job ? ", of this job," : "",
                      format_size(other.bytes));
  }
  if (!neighbours.empty() && neighbours.front().in_job) {
    text.out.remedy(
        "The largest is a process of this job. End it, or give each its own GPU: call "
        "`torch.cuda.set_device` first, and pass `map_location` to `torch.load`.");
  } else {
    text.out.remedy(
        "Close the other programs that use the GPU, which `nvidia-smi` lists, or choose a free GPU "
        "with `CUDA_VISIBLE_DEVICES`.");
  }
}

void write_deleted_models(Writer& text) {
  const auto& kept_by = text.suspect.models.front().kept_by;
  text.out.summary("The job deleted {}, but {} of weights stay on the GPU{}.",
                   model_names(text.suspect, &GpuModel::deleted), text.out.size,
                   kept_by.empty() ? "" : ", held by " + list_names(kept_by));
  text.out.remedy("Drop those references too: `del` removes only one name.");
}

void write_pattern(Writer& text) {
  FindingWriter& out = text.out;
  const GpuSuspect& suspect = text.suspect;
  const bool only_infers = text.memory.work == GpuMemory::Work::other && text.account.steps == 0;
  switch (suspect.pattern) {
    case GpuPattern::kept_graphs:
      write_owner(text, "earlier results, and the working data behind them,");
      out.remedy("Keep `loss.item()` or `output.detach()`, not the tensor itself.");
      break;
    case GpuPattern::kept_tensors:
      write_owner(text, "data");
      out.remedy("Keep `.item()` or `.cpu()` of them instead, or keep fewer.");
      break;
    case GpuPattern::kept_by_notebook:
      write(out, evidence::KeptByNotebook{
                     .keeper = suspect.owner.value_or(GpuOwner{}).keeper.value_or("")});
      break;
    case GpuPattern::garbage:
      out.summary(
          "{} of the GPU is data that the job is done with, but that Python has not yet freed.",
          out.size);
      out.remedy("Break the reference cycle, or call `gc.collect()` more often.");
      break;
    case GpuPattern::gathered_outputs:
      write_owner(text, "validation's outputs");
      out.setting("{}", less_validation);
      if (text.memory.framework == Framework::transformers) {
        out.remedy(
            "Set `eval_accumulation_steps=1` in `TrainingArguments`, or give `Trainer` a "
            "`preprocess_logits_for_metrics`.");
        break;
      }
      out.remedy("Reduce each batch to what the metric needs, or keep its `.cpu()`.");
      break;
    case GpuPattern::gradients_in_validation:
      out.summary(
          "Gradients are left on{}, so torch keeps {} of working data that only training needs.",
          only_infers ? "" : " in validation", out.size);
      if (suspect.owner && suspect.owner->kind == OwnerKind::kept) {
        out.summary("{} holds it.", capitalized(name_plainly({.path = suspect.owner->holder,
                                                              .kind = suspect.owner->type})));
      }
      if (!only_infers) out.setting("{}", skip_validation);
      out.remedy(
          "{}", only_infers
                    ? "Run the model under `torch.no_grad()`."
                    : "Validate under `torch.no_grad()`, or in `with lowtide.validation(model):`.");
      break;
    case GpuPattern::copied_weights:
      write_owner(text, "copied weights");
      advise_on_copy(text);
      break;
    case GpuPattern::reloaded_models:
      out.summary("The job loads {} of weights that the GPU has already: {}.", out.size,
                  model_names(suspect, &GpuModel::holder));
      out.evidence("The live ones are {}.", model_names(suspect, &GpuModel::twin_of));
      out.remedy(
          "Use the models that are already loaded: pass them to the pipeline's `from_pretrained`, "
          "or use `lowtide.pipeline` and `lowtide.validation`.");
      out.offer_fix("lets frozen copies share the first one's memory");
      break;
    case GpuPattern::twin_models:
      out.summary(
          "{} of the GPU is a second copy of the model{}: {}.", out.size,
          suspect.models.front().ran == ModelUse::unknown ? "" : ", which training does not use",
          model_names(suspect, &GpuModel::holder));
      out.remedy("Delete the copy, or keep it on the CPU.");
      break;
    case GpuPattern::deleted_models:
      write_deleted_models(text);
      break;
    case GpuPattern::idle_models:
      out.summary("{} of weights stay on the GPU, but training neither updates nor uses them: {}.",
                  out.size, model_names(suspect, &GpuModel::holder));
      out.remedy(
          R"(Move them off with `.to("cpu")` until they are needed, or drop every reference.)");
      break;
    case GpuPattern::fragmentation:
      write(out, evidence::GpuFragmentation{
                     .requested = text.account.requested.value_or(0),
                     .allocated = text.account.allocated,
                     .unused = suspect.bytes,
                     .has_expandable_segments = text.account.expandable_segments});
      break;
    case GpuPattern::other_process:
      write_other_process(text);
      break;
    case GpuPattern::activations:
      write_activations(text);
      break;
    case GpuPattern::large_input:
      write_large_input(text);
      break;
    case GpuPattern::training_state:
      write_training_state(text);
      break;
    case GpuPattern::validation_work:
      write_validation_work(text);
      break;
    case GpuPattern::transfer:
      out.summary("{} takes {} of extra GPU memory.",
                  suspect.cause == Cause::save_spike ? "Saving" : "Loading", text.for_batch);
      out.saves_at_most();
      advise_on_copy(text);
      break;
  }
}

}  // namespace
}  // namespace lowtide::gpu_text

void lowtide::write(FindingWriter& out, const evidence::InGpuAccount& found) {
  if (const auto count = out.finding.survived_ooms.value_or(0); count > 0) {
    out.summary("The job ran out of GPU memory {}, and went on.",
                count == 1 ? "once" : format_count(count, "time"));
  }
  gpu_text::Writer text{out, found.suspect, *found.memory};
  gpu_text::write_pattern(text);
  out.evidence("{} was allocated on {} {}.", format_size(text.account.allocated),
               text.account.device, describe_work(text.memory));
}
