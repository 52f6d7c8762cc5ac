#include "monitor/diagnose/gpu/options.h"

#include <algorithm>
#include <functional>
#include <utility>

namespace lowtide {
namespace {

double ratio(std::int64_t part, std::int64_t whole) {
  return whole > 0 ? static_cast<double>(part) / static_cast<double>(whole) : 0;
}

/// Collects options. Each is the account's needs, with the parts that the change affects altered.
struct OptionList {
  void add(GpuOption option, const GpuNeeds& after) {
    option.saves = needs.peak() - after.peak();
    if (option.saves > needs.peak() / 50) options.push_back(std::move(option));
  }

  const GpuAccount& account;
  const GpuNeeds& needs;
  std::vector<GpuOption> options;
};

/// Halves the batch until it fits, so that accumulation can keep the effective batch.
void add_smaller_batch(OptionList& list, std::optional<Bytes> room) {
  const auto batch = list.account.step.batch_size;
  if (!batch) list.add({GpuChange::batch_size}, list.needs.scaled(0.5));
  if (!batch || *batch < 2) return;
  const auto needs_at = [&](std::int64_t size) { return list.needs.scaled(ratio(size, *batch)); };
  std::int64_t size = *batch / 2;
  if (room) {
    if (needs_at(1).peak() > *room) return;
    const Bytes floor = list.needs.floor();
    // If little of the work was seen, leave as much again for the rest.
    const bool is_partial = list.needs.basis == GpuNeeds::Basis::partial;
    const Bytes target = is_partial ? (floor + *room) / 2 : times(*room, max_fill);
    // Once the optimizer's step is the peak, a smaller batch gains nothing.
    const Bytes enough = std::max(target, times(floor, 1.02));
    while (size > 1 && needs_at(size).peak() > enough) size /= 2;
  }
  list.add({.change = GpuChange::batch_size, .batch_size = size}, needs_at(size));
}

/// A checkpointed block keeps only its input. Backward then runs one block at a time again.
void add_checkpointing(OptionList& list) {
  const GpuStep& step = list.account.step;
  if (step.checkpointing || step.blocks.empty()) return;
  Bytes saved = 0;
  Bytes inputs = 0;
  Bytes largest = 0;
  for (const GpuBlocks& blocks : step.blocks) {
    saved += saved_by_all(blocks);
    inputs +=
        std::min(times(blocks.input, static_cast<double>(blocks.count)), saved_by_all(blocks));
    largest = std::max(largest, blocks.done > 0 ? blocks.each : blocks.bytes);
  }
  GpuNeeds after = list.needs;
  const double outside = 1 - std::min(ratio(saved, after.activations + after.weight_casts), 1.0);
  after.activations = times(after.activations, outside) + inputs;
  const Bytes casts = std::exchange(after.weight_casts, times(after.weight_casts, outside));
  // Until autocast ends, it caches its copies of trained weights.
  after.forward_temporary += std::min(casts - after.weight_casts, after.gradients / 2);
  const Bytes recomputed = largest + std::min(after.start_temporary, largest / 2);
  after.start_temporary = std::max(after.start_temporary, inputs + recomputed - after.activations);
  after.end_temporary = std::max(after.end_temporary, recomputed);
  const GpuBlocks& main = *std::ranges::max_element(step.blocks, {}, saved_by_all);
  list.add({GpuChange::activation_checkpointing, 0, main.holder}, after);
}

/// What cross-entropy saves, if the job calls it on the model's output. Under autocast, one of the
/// two gradients of that size that it makes is half as large.
Bytes saved_by_cross_entropy(const OptionList& list) {
  if (list.account.framework == "accelerate") return 0;  // it casts outputs back to float32
  for (const GpuOwner& owner : list.account.owners) {
    const bool is_loss = owner.kind == OwnerKind::activations && owner.holder == "loss";
    if (is_loss && ratio(list.needs.start_temporary, owner.bytes) > 1.9) return owner.bytes;
  }
  return 0;
}

void add_autocast(OptionList& list) {
  const GpuStep& step = list.account.step;
  if (step.autocast || !step.autocast_activations || step.activations == 0) return;
  const double factor = ratio(*step.autocast_activations - step.autocast_weights,
                              step.activations - step.fixed_activations);
  GpuNeeds after = list.needs;
  // The casts of blocks that have not run yet are still to come.
  const double whole = std::max(ratio(after.activations, step.activations), 1.0);
  after.weight_casts += std::min(times(step.autocast_weights, whole), after.weights / 2);
  after.activations = times(after.activations, factor);
  after.start_temporary -= saved_by_cross_entropy(list) / 2;
  after.end_temporary = times(after.end_temporary, factor);
  list.add({GpuChange::bf16}, after);
}

/// Gradients, optimizer state and, without autocast, activations follow the weights' dtype.
void add_half_weights(OptionList& list) {
  const GpuModel* largest = nullptr;
  Bytes float32 = 0;
  Bytes trained = 0;
  for (const GpuModel& model : list.account.models) {
    if (model.ema || model.dtype != "float32") continue;
    float32 += weights_of(model, list.account);
    if (model.optimized) trained += model.trainable;
    if (largest == nullptr || model.bytes > largest->bytes) largest = &model;
  }
  if (largest == nullptr) return;
  const bool is_all_float32 = float32 >= list.needs.weights / 10 * 9;
  GpuNeeds after = list.needs.scaled(is_all_float32 && !list.account.step.autocast ? 0.5 : 1);
  after.weights -= std::min(float32, after.weights) / 2;
  if (is_all_float32) after.weight_casts = 0;
  const double factor = 1 - (std::min(ratio(trained, after.gradients), 1.0) / 2);
  for (Bytes* part : {&after.gradients, &after.forward_gradients, &after.backward_gradients,
                      &after.optimizer, &after.optimizer_temporary}) {
    *part = times(*part, factor);
  }
  list.add({GpuChange::bf16_weights, 0, largest->holder, largest->line}, after);
}

/// Both kinds of Adam update each tensor in place, with no temporary as large as the weights.
void add_leaner_optimizers(OptionList& list) {
  constexpr double bytes_per_moment = 1 + (4.0 / 256);  // a byte, and a scale for each 256
  const GpuOptimizer* largest = nullptr;
  Bytes freed = 0;
  for (const GpuOptimizer& optimizer : list.account.optimizers) {
    if (optimizer.eight_bit || (optimizer.type != "Adam" && optimizer.type != "AdamW")) continue;
    const Bytes state = optimizer.full_state.value_or(optimizer.state);
    freed += std::max<Bytes>(state - times(optimizer.parameter_count, 2 * bytes_per_moment), 0);
    if (largest == nullptr || optimizer.parameters > largest->parameters) largest = &optimizer;
  }
  if (largest == nullptr) return;
  GpuNeeds after = list.needs;
  after.optimizer_temporary = 0;
  if (largest->step_temporary > 0) {
    list.add({GpuChange::fused_optimizer, 0, largest->holder, largest->line}, after);
  }
  after.optimizer -= std::min(freed, after.optimizer);
  list.add({GpuChange::eight_bit_optimizer, 0, largest->holder, largest->line}, after);
}

/// Adds an option that takes `bytes` off the device in every stage.
void add_removal(OptionList& list, GpuOption option, Bytes bytes) {
  GpuNeeds after = list.needs;
  after.other_resident -= bytes;
  list.add(std::move(option), after);
}

void add_moves_to_cpu(OptionList& list) {
  const GpuAccount& account = list.account;
  for (const GpuModel& model : account.models) {
    if (model.ema) {
      add_removal(list, {GpuChange::ema_on_cpu, 0, model.holder, model.line}, model.bytes);
    } else if (is_unused(model, account)) {
      add_removal(list, {GpuChange::park, 0, model.holder, model.line}, model.bytes);
    }
  }
  for (const GpuOwner& owner : account.owners) {
    if (owner.kind != OwnerKind::kept || !owner.ema) continue;
    add_removal(list, {GpuChange::ema_on_cpu, 0, owner.holder, owner.line}, owner.bytes);
  }
}

void add_parked_optimizer(OptionList& list) {
  // A parked optimizer can be neither saved nor loaded.
  const auto& phase = list.account.phase;
  if (list.account.optimizers.empty() || phase == "save" || phase == "load") return;
  const GpuOptimizer& optimizer = list.account.optimizers.front();
  add_removal(list, {GpuChange::park, 0, optimizer.holder, list.account.line},
              optimizer.state + std::min(list.needs.forward_gradients, optimizer.parameters));
}

}  // namespace

bool is_unused(const GpuModel& model, const GpuAccount& account) {
  if (model.optimized || model.ema) return false;
  // The probe cannot always tell a call just before the first step from one within it.
  if (model.deleted) return model.ran != ModelUse::now || account.steps <= 1;
  if (model.ran == ModelUse::now) return false;
  if (model.ran == ModelUse::unknown || account.stage == GpuStage::loading) return false;
  return account.steps > 0 || (account.stage == GpuStage::forward && !account.optimizers.empty());
}

bool no_batch_fits(const GpuNeeds& needs, Bytes room) {
  return needs.floor() > room - (room / 32);
}

std::vector<GpuOption> options_for(const GpuAccount& account, const GpuNeeds& needs,
                                   std::optional<Bytes> room, bool is_training) {
  OptionList list{account, needs};
  // The room matters only at an OOM, or at a peak above it, as on a simulated card with spare
  // memory.
  if (account.moment != GpuMoment::oom && account.reserved <= room) room.reset();
  const bool is_running_model =
      is_training || account.stage == GpuStage::forward || account.stage == GpuStage::inference;
  const bool failed_in_optimizer = room && account.stage == GpuStage::optimizer;
  const bool state_overflows = failed_in_optimizer || (room && no_batch_fits(needs, *room));
  if (is_running_model && !state_overflows) {
    add_smaller_batch(list, room);
    if (is_training) add_checkpointing(list);
    if (is_training) add_autocast(list);
  }
  if (is_training) add_leaner_optimizers(list);
  if (!is_training && account.steps > 0 && account.phase != "set-up") {
    add_parked_optimizer(list);
  } else if (state_overflows || needs.floor() >= needs.peak() / 2) {
    add_half_weights(list);
  }
  add_moves_to_cpu(list);
  std::ranges::sort(list.options, std::greater{}, &GpuOption::saves);
  return std::move(list.options);
}

}  // namespace lowtide
