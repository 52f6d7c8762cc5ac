#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <ranges>

#include "report/gpu/gpu_report.h"

// Each change, in the words of each framework.
namespace lowtide {
namespace {

std::string quoted_or(const std::optional<std::string>& holder, const char* otherwise) {
  return holder ? '`' + *holder + '`' : otherwise;
}

std::string training_argument(std::string_view setting) {
  return fmt::format("set `{}` in `TrainingArguments`", setting);
}

std::string set_batch_size(const GpuOption& option, const GpuMemory& memory) {
  const bool is_validation = memory.work == GpuMemory::Work::validation;
  const auto size = option.batch_size;
  if (!size) return is_validation ? "halve the validation batch" : "halve the batch";
  switch (memory.framework) {
    case Framework::transformers:
      return training_argument(
          fmt::format("per_device_{}_batch_size={}", is_validation ? "eval" : "train", *size));
    case Framework::diffusers:
      if (is_validation) return "validate on fewer images at once";
      return fmt::format("pass `--train_batch_size={}`", *size);
    case Framework::ultralytics:  // it validates on twice the training batch
      return fmt::format("pass `batch={}`", is_validation ? (*size + 1) / 2 : *size);
    case Framework::lightning:
    case Framework::accelerate:
      return fmt::format("pass `batch_size={}` to the {}`DataLoader`", *size,
                         is_validation ? "validation's " : "");
    default:
      return fmt::format("use a {}batch size of {}", is_validation ? "validation " : "", *size);
  }
}

std::string set_checkpointing(const GpuMemory& memory) {
  const Framework framework = memory.framework;
  if (framework == Framework::transformers) return training_argument("gradient_checkpointing=True");
  if (framework == Framework::diffusers) return "pass `--gradient_checkpointing`";
  std::vector<std::string> lists;  // the saving is that of them all
  for (const GpuBlocks& blocks : memory.account.step.blocks) {
    if (saved_by_all(blocks) > 0) lists.push_back(quoted_or(blocks.holder, "the blocks"));
  }
  return fmt::format("call each of {} through `torch.utils.checkpoint.checkpoint`",
                     fmt::join(lists, ", "));
}

const char* autocast_type(const GpuMemory& memory) {
  return memory.account.emulates_bf16 ? "fp16" : "bf16";
}

std::string set_autocast(const GpuMemory& memory) {
  const bool is_fp16 = memory.account.emulates_bf16;
  switch (memory.framework) {
    case Framework::transformers:
      return training_argument(fmt::format("{}=True", autocast_type(memory)));
    case Framework::lightning:
      return fmt::format(R"(pass `precision="{}-mixed"` to `Trainer`)", is_fp16 ? "16" : "bf16");
    case Framework::accelerate:
      return fmt::format(R"(pass `mixed_precision="{}"` to `Accelerator`)", autocast_type(memory));
    case Framework::diffusers:
      return fmt::format("pass `--mixed_precision={}`", autocast_type(memory));
    case Framework::ultralytics:
      return "pass `amp=True`";
    case Framework::torch:
      break;
  }
  return fmt::format(R"(run the forward pass under `torch.autocast("cuda", torch.{})`{})",
                     is_fp16 ? "float16" : "bfloat16",
                     is_fp16 ? ", and scale the loss with `torch.amp.GradScaler`" : "");
}

/// Never fp16, in which Adam's state underflows.
std::string set_half_weights(const GpuMemory& memory) {
  std::string cost =
      memory.needs.gradients > memory.needs.weights / 2 ? ", at a cost in precision" : "";
  if (memory.account.emulates_bf16) cost += " (bf16 is slow on this card)";
  if (memory.framework == Framework::lightning) {
    return fmt::format(R"(pass `precision="bf16-true"` to `Trainer`{})", cost);
  }
  if (memory.framework == Framework::transformers) {
    return fmt::format("load the model with `dtype=torch.bfloat16`{}", cost);
  }
  return fmt::format("cast the weights with `.to(torch.bfloat16)` before they go to the GPU{}",
                     cost);
}

std::string set_optimizer(const GpuOption& option, Framework framework) {
  const bool is_fused = option.change == GpuChange::fused_optimizer;
  if (framework == Framework::transformers) {
    return training_argument(is_fused ? R"(optim="adamw_torch_fused")"
                                      : R"(optim="adamw_bnb_8bit")");
  }
  if (framework == Framework::diffusers && !is_fused) return "pass `--use_8bit_adam`";
  return fmt::format(
      "{}{}", is_fused ? "give the optimizer `fused=True`" : "use `bitsandbytes.optim.AdamW8bit`",
      framework == Framework::lightning ? " in `configure_optimizers`" : "");
}

std::string set_parking(const GpuOption& option, const GpuMemory& memory) {
  const bool is_validation = memory.work == GpuMemory::Work::validation;
  const auto& optimizers = memory.account.optimizers;
  const bool is_optimizer = !optimizers.empty() && option.holder == optimizers.front().holder;
  const bool follows_training = is_validation && option.holder && memory.account.steps > 0;
  if (!is_optimizer && !follows_training) {
    return fmt::format(R"(move {} off the GPU with `.to("cpu")` while it is not in use)",
                       quoted_or(option.holder, "it"));
  }
  const auto block = fmt::format("`with lowtide.validation(model, park=[{}]):`",
                                 option.holder.value_or("optimizer"));
  if (is_validation) return "validate in " + block;
  // What is made in the block must leave room for the state that comes back at its end.
  return fmt::format("park the optimizer with {}, if the new memory is freed within that block",
                     block);
}

/// A change as a trainer's settings call it.
struct SettingName {
  std::string action;  // "turn on gradient checkpointing"
  const char* noun;    // follows "with"
};

SettingName name_setting(const GpuOption& option, const GpuMemory& memory) {
  switch (option.change) {
    case GpuChange::batch_size: {
      const char* batch =
          memory.work == GpuMemory::Work::validation ? "validation batch size" : "batch size";
      return {option.batch_size ? fmt::format("lower the {} to {}", batch, *option.batch_size)
                                : fmt::format("halve the {}", batch),
              "the smaller batch"};
    }
    case GpuChange::activation_checkpointing:
      return {"turn on gradient checkpointing", "checkpointing"};
    case GpuChange::bf16:
      return {fmt::format("turn on {} mixed precision", autocast_type(memory)), "mixed precision"};
    case GpuChange::bf16_weights:
      return {"keep the weights in bf16", "bf16 weights"};
    case GpuChange::eight_bit_optimizer:
      return {"choose an 8-bit optimizer", "the 8-bit optimizer"};
    case GpuChange::fused_optimizer:
      return {"choose a fused optimizer", "the fused optimizer"};
    case GpuChange::ema_on_cpu:
      return {"move the EMA to the CPU", "the EMA on the CPU"};
    case GpuChange::park:
      break;
  }
  return {"offload what is idle to the CPU", "offloading"};
}

/// "turn on gradient checkpointing: pass `--gradient_checkpointing`"
std::string advise_option(const GpuOption& option, const GpuMemory& memory) {
  const auto action = name_setting(option, memory).action;
  const auto how = how_to(option, memory);
  return how.find('`') == std::string::npos ? action : action + ": " + how;
}

}  // namespace

bool write_options(TextBuilder& out, const GpuMemory& memory, std::size_t max_options) {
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
  if (!may_fit && !options.empty()) out.remedy("No one change is enough.");
  std::vector<std::string> savings;
  for (const GpuOption& option : options | std::views::take(max_options)) {
    const auto advice = advise_option(option, memory);
    const char* joint = may_fit ? "Or " : "Also ";
    out.remedy("{}.", savings.empty() ? capitalized(advice) : joint + advice);
    savings.push_back(fmt::format("{}{} with {}{}", format_size(option.saves),
                                  savings.empty() ? " of GPU memory" : "",
                                  name_setting(option, memory).noun,
                                  memory.fits_with(option) == true ? " (should fit)" : ""));
  }
  out.text.saving = savings.empty() ? "" : fmt::format("{}.", fmt::join(savings, "; "));
  return may_fit;
}

std::string how_to(const GpuOption& option, const GpuMemory& memory) {
  switch (option.change) {
    case GpuChange::batch_size:
      return set_batch_size(option, memory);
    case GpuChange::activation_checkpointing:
      return set_checkpointing(memory);
    case GpuChange::bf16:
      return set_autocast(memory);
    case GpuChange::bf16_weights:
      return set_half_weights(memory);
    case GpuChange::eight_bit_optimizer:
    case GpuChange::fused_optimizer:
      return set_optimizer(option, memory.framework);
    case GpuChange::ema_on_cpu:
      return fmt::format(R"(keep {} on the CPU, as `lowtide.EMA(model, device="cpu")` does)",
                         quoted_or(option.holder, "the EMA"));
    case GpuChange::park:
      break;
  }
  return set_parking(option, memory);
}

}  // namespace lowtide
