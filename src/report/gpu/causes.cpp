#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cctype>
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

/// "`history`, a list of 12 items, holds 2 GiB of", or "... holds all of".
std::string who_holds(const GpuSuspect& suspect) {
  const GpuOwner owner = suspect.owner.value_or(GpuOwner{});
  const bool is_all = owner.bytes >= suspect.bytes - (suspect.bytes / 100);
  return fmt::format(
      "{} holds {}",
      describe_holder({.path = owner.holder, .kind = owner.type, .items = owner.items}),
      is_all ? "them" : format_size(owner.bytes) + " of them");
}

/// Gives the best options, of those that may be enough if there are any.
void write_options(Writer& text, std::size_t max_options = 3) {
  const GpuMemory& memory = text.memory;
  auto options = memory.options;
  const auto is_too_little = [&](const GpuOption& option) {
    return memory.fits_with(option) == false;
  };
  const bool may_fit = !std::ranges::all_of(options, is_too_little);
  if (may_fit) std::erase_if(options, is_too_little);
  // Training in bf16 alone costs precision, so that comes last.
  std::ranges::sort(options, {}, [&](const GpuOption& option) {
    return std::pair(option.change == GpuChange::bf16_weights && memory.needs.gradients > 0,
                     -option.saves);
  });
  std::vector<std::string> ways;
  for (const GpuOption& option : options | std::views::take(max_options)) {
    ways.push_back(fmt::format("{} (saves {})", how_to(option, memory), format_size(option.saves)));
  }
  if (may_fit) {
    ways.front().front() = static_cast<char>(std::toupper(ways.front().front()));
    text.out.remedy("{}.", fmt::join(ways, "; or "));
    return;
  }
  if (!ways.empty()) text.out.remedy("No one change is enough: {}.", fmt::join(ways, "; "));
  if (text.suspect.pattern == GpuPattern::training_state) {
    text.out.remedy("{} fewer weights, as LoRA does, quantize them, or shard them over more GPUs.",
                    ways.empty() ? "Train" : "Or train");
  } else {
    text.out.remedy("{} shorter or smaller inputs.", ways.empty() ? "Use" : "Or use");
  }
}

void write_largest_module(Writer& text) {
  const auto& owner = text.suspect.owner;
  if (!owner || !owner->holder) return;
  text.out.summary("`{}` saves most for backward.", *owner->holder);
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

void write_activations(Writer& text) {
  const auto batch = text.account.step.batch_size;
  text.out.summary("{} needs {} on top of {} that any batch needs, and there is room for {}.",
                   batch ? fmt::format("A batch of {}", *batch) : "The batch", text.for_batch,
                   text.floor, text.room);
  write_largest_module(text);
  write_basis(text);
  write_options(text);
  if (text.account.steps == 0 && text.account.step.eval_mode && text.account.step.grad_enabled) {
    text.out.remedy("If this pass only evaluates, run it under `torch.no_grad()`.");
  }
}

void write_large_input(Writer& text) {
  const GpuStep& step = text.account.step;
  text.out.summary(
      "An input of {}, where {} is usual, needs {} on top of {}, and there is room for {}.",
      format_shape(step.input_shape), format_shape(step.usual_shape), text.for_batch, text.floor,
      text.room);
  if (step.usual_peak) text.out.evidence("Usual steps peak at {}.", format_size(*step.usual_peak));
  write_basis(text);
  text.out.remedy("Cap the inputs' size, or batch them by their total size.");
  if (!text.memory.options.empty()) write_options(text, 1);
}

void write_training_state(Writer& text) {
  const GpuNeeds& needs = text.memory.needs;
  if (needs.gradients == 0) {
    text.out.summary(
        "Before any batch, the weights and other tensors take at least {}, and there is room "
        "for {}.",
        text.floor, text.room);
  } else {
    text.out.summary(
        "Weights, gradients and optimizer need {} at any batch size, and there is room for {}.",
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
  text.out.evidence("That is {}.", fmt::join(parts, ", "));
  write_options(text);
}

void write_validation_work(Writer& text) {
  text.out.summary(
      "Validation needs {} on top of the {} that training leaves, and there is room for {}.",
      text.for_batch, text.floor, text.room);
  write_options(text);
}

void advise_on_copy(Writer& text) {
  switch (text.suspect.cause) {
    case Cause::save_spike:
      text.out.remedy(
          "Save the live state with `lowtide.save(state, path)`, which casts as it streams.");
      break;
    case Cause::load_spike:
      text.out.remedy(
          R"(Load with `lowtide.load(path, into=model)`, or with `map_location="cpu"`.)");
      break;
    case Cause::validation_spike:
      text.out.remedy(
          "`with lowtide.validation(model, ema=ema):` swaps averages in and out with no backup.");
      break;
    default:
      text.out.remedy("Delete it once it is applied, or keep it on the CPU or on disk.");
  }
}

void write_other_process(Writer& text) {
  text.out.summary("Other processes hold {}{} of the GPU's {}, which leaves {} for the job.",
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
        "End that process, or give each its own GPU: call `torch.cuda.set_device` first, and pass "
        "`map_location` to `torch.load`.");
  } else {
    text.out.remedy(
        "See with `nvidia-smi` what they are. End them, or choose a free GPU with "
        "`CUDA_VISIBLE_DEVICES`.");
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
      out.summary("Autograd graphs of earlier steps take {} of the GPU. {}.", out.size,
                  who_holds(suspect));
      out.remedy("Keep `loss.item()` or `output.detach()`, not the tensor itself.");
      break;
    case GpuPattern::kept_tensors:
      out.summary("Kept tensors take {} of the GPU. {}.", out.size, who_holds(suspect));
      out.remedy("Keep `.item()` or `.cpu()` of them instead, or clear or bound what holds them.");
      break;
    case GpuPattern::garbage:
      out.summary("{} of the GPU is garbage that waits for Python's collector.", out.size);
      out.remedy("Break the reference cycle, or call `gc.collect()` more often.");
      break;
    case GpuPattern::gathered_outputs:
      out.summary("Validation gathers {} of outputs on the GPU. {}.", out.size, who_holds(suspect));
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
          "Gradients are left on{}, so autograd keeps {} for a backward pass that never comes.",
          only_infers ? "" : " in validation", out.size);
      if (suspect.owner && suspect.owner->kind == OwnerKind::kept)
        out.summary("{}.", who_holds(suspect));
      out.remedy(
          "{}", only_infers
                    ? "Run the model under `torch.no_grad()`."
                    : "Validate under `torch.no_grad()`, or in `with lowtide.validation(model):`.");
      break;
    case GpuPattern::copied_weights:
      out.summary("Copies of the weights take {} of the GPU. {}.", out.size, who_holds(suspect));
      advise_on_copy(text);
      break;
    case GpuPattern::reloaded_models:
      out.summary("The job loads {} of weights that the GPU has already: {}.", out.size,
                  model_names(suspect, &GpuModel::holder));
      out.evidence("The live ones are {}.", model_names(suspect, &GpuModel::twin_of));
      out.remedy(
          "Use the live modules: pass them to the pipeline's `from_pretrained`, or use "
          "`lowtide.pipeline` and `lowtide.validation`.");
      break;
    case GpuPattern::twin_models:
      out.summary(
          "{} of the GPU is a second copy of live weights{}: {}.", out.size,
          suspect.models.front().ran == ModelUse::unknown ? "" : ", which training does not call",
          model_names(suspect, &GpuModel::holder));
      out.remedy("Delete the copy, or keep it on the CPU.");
      break;
    case GpuPattern::deleted_models:
      write_deleted_models(text);
      break;
    case GpuPattern::idle_models:
      out.summary("{} of weights stay on the GPU, but training neither updates nor calls them: {}.",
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
      out.summary("The {} takes {} of the GPU beside the live state.",
                  suspect.cause == Cause::save_spike ? "save" : "load", text.for_batch);
      advise_on_copy(text);
      break;
  }
}

}  // namespace
}  // namespace lowtide::gpu_text

void lowtide::write(FindingWriter& out, const evidence::InGpuAccount& found) {
  if (const auto count = out.finding.survived_ooms.value_or(0); count > 0) {
    out.summary("The job caught {} and went on.", format_count(count, "GPU OOM"));
  }
  gpu_text::Writer text{out, found.suspect, *found.memory};
  gpu_text::write_pattern(text);
  if (out.text.evidence.empty()) {
    out.evidence("{} was allocated on {} {}.", format_size(text.account.allocated),
                 text.account.device, describe_work(text.memory));
  }
}
