#include "monitor/diagnose/gpu/suspects.h"

#include <algorithm>
#include <functional>
#include <ranges>

namespace lowtide {
namespace {

using Work = GpuMemory::Work;

constexpr Bytes max_usual_context = GiB;

const GpuOwner* largest_of(const GpuAccount& account, OwnerKind kind) {
  const auto found = std::ranges::find_if(account.owners, [&](const GpuOwner& owner) {
    return owner.kind == kind && owner.holder && !owner.fixed;
  });
  return found == account.owners.end() ? nullptr : &*found;
}

/// Gathers the owners or models of each pattern into one suspect, named after the largest.
struct SuspectList {
  GpuSuspect& add(GpuPattern pattern, Cause cause, Bytes bytes) {
    auto found = std::ranges::find(suspects, pattern, &GpuSuspect::pattern);
    if (found == suspects.end()) found = suspects.insert(found, {pattern, cause});
    found->bytes += bytes;
    return *found;
  }

  void add(GpuPattern pattern, Cause cause, const GpuOwner& owner) {
    GpuSuspect& suspect = add(pattern, cause, owner.bytes);
    if (suspect.owner) return;
    suspect.owner = owner;
    suspect.holder = owner.holder;
    suspect.location = owner.line;
  }

  void add(GpuPattern pattern, Cause cause, const GpuModel& model) {
    GpuSuspect& suspect = add(pattern, cause, weights_of(model, account));
    suspect.models.push_back(model);
    if (suspect.models.size() > 1) return;
    const bool is_kept = cause == Cause::idle_weights && !model.kept_by.empty();
    suspect.holder = is_kept ? model.kept_by.front() : model.holder;
    suspect.location = is_kept && model.kept_line ? model.kept_line : model.line;
  }

  const GpuMemory& memory;
  const GpuAccount* training;  // null if no step was seen
  const GpuAccount& account = memory.account;
  std::vector<GpuSuspect> suspects;
};

/// Whether autograd records graphs that no backward will use.
bool records_needlessly(const GpuMemory& memory) {
  if (!memory.account.step.grad_enabled) return false;
  return memory.work == Work::validation ||
         (memory.work == Work::other && memory.account.stage == GpuStage::forward);
}

bool was_there_in_training(const SuspectList& list, const GpuOwner& owner) {
  return list.training != nullptr &&
         std::ranges::any_of(list.training->owners, [&](const GpuOwner& earlier) {
           return earlier.holder == owner.holder && earlier.bytes > owner.bytes / 2;
         });
}

Cause cause_of_copy(Work work) {
  if (work == Work::save) return Cause::save_spike;
  if (work == Work::load) return Cause::load_spike;
  return work == Work::validation ? Cause::validation_spike : Cause::duplicate_weights;
}

void add_kept(SuspectList& list, const GpuOwner& owner) {
  using enum GpuPattern;
  const Work work = list.memory.work;
  const bool is_new = work != Work::training && !was_there_in_training(list, owner);
  const bool has_graphs = owner.graph > owner.bytes / 2;
  if (owner.keeper) {
    list.add(kept_by_notebook, Cause::retained_objects, owner);
  } else if (has_graphs && is_new &&
             (work == Work::validation || records_needlessly(list.memory))) {
    const bool only_infers = work == Work::other && list.account.steps == 0;
    list.add(gradients_in_validation, only_infers ? Cause::retained_graph : Cause::validation_spike,
             owner);
  } else if (owner.ema || (owner.of_batch && !has_graphs)) {
    return;
  } else if (owner.garbage) {
    list.add(garbage, Cause::uncollected_cycles, owner);
  } else if (has_graphs) {
    list.add(kept_graphs, Cause::retained_graph, owner);
  } else if (owner.like_weights > owner.bytes / 2) {
    list.add(copied_weights, cause_of_copy(is_new ? work : Work::training), owner);
  } else if (is_new && work == Work::validation) {
    list.add(gathered_outputs, Cause::validation_spike, owner);
  } else {
    list.add(kept_tensors, Cause::retained_objects, owner);
  }
}

void add_owners(SuspectList& list) {
  for (const GpuOwner& owner : list.account.owners) {
    if (owner.kind == OwnerKind::kept) add_kept(list, owner);
    if (owner.kind == OwnerKind::activations && records_needlessly(list.memory)) {
      list.add(GpuPattern::gradients_in_validation, Cause::validation_spike, owner);
    }
  }
}

const GpuModel* in_training(const SuspectList& list, const GpuModel& model) {
  if (list.training == nullptr) return nullptr;
  const auto& models = list.training->models;
  const auto found = std::ranges::find(models, model.holder, &GpuModel::holder);
  return found == models.end() ? nullptr : &*found;
}

/// Whether the model was made after the first steps. The probe traces calls only in those, so it
/// knows the use of every earlier model, unless the job is compiled.
bool was_made_late(const GpuModel& model, const GpuAccount& account) {
  const bool saw_calls = std::ranges::none_of(account.models, [](const GpuModel& other) {
    return other.optimized && other.ran == ModelUse::unknown;
  });
  return model.ran == ModelUse::unknown && account.steps > 1 && saw_calls && !account.step.compiled;
}

void add_model(SuspectList& list, const GpuModel& model) {
  if (model.optimized || model.ema) return;
  const bool is_training = list.memory.work == Work::training;
  const GpuModel* usual = is_training ? &model : in_training(list, model);
  const bool is_twin = model.twin_of && model.equal != Equality::no;
  if (model.deleted && is_unused(model, list.account)) {
    list.add(GpuPattern::deleted_models, Cause::idle_weights, model);
  } else if (usual == nullptr) {
    // Before the first step, a twin may be a teacher or a reference model.
    if (is_twin && list.account.steps > 0 && list.account.phase != "set-up") {
      list.add(GpuPattern::reloaded_models, Cause::duplicate_weights, model);
    }
  } else if (is_training && is_twin && was_made_late(model, list.account)) {
    list.add(GpuPattern::twin_models, Cause::duplicate_weights, model);
  } else if (model.ran != ModelUse::now &&
             is_unused(*usual, is_training ? list.account : *list.training)) {
    list.add(is_twin ? GpuPattern::twin_models : GpuPattern::idle_models,
             is_twin ? Cause::duplicate_weights : Cause::idle_weights, model);
  }
}

void add_other_processes(SuspectList& list) {
  const GpuAccount& account = list.account;
  if (!account.outside || !account.capacity) return;
  if (account.allowed && account.allowed <= list.memory.room())
    return;  // the job's own cap was lower
  if (const auto others = list.memory.other_processes()) {
    list.add(GpuPattern::other_process, Cause::other_process, *others);
  } else if (*account.outside >= *account.capacity / 4) {
    const Bytes context = std::min(max_usual_context, *account.capacity / 8);
    list.add(GpuPattern::other_process, Cause::other_process, *account.outside - context)
        .is_certain = false;
  }
}

/// A full card always has some slack, which counts only if the work would otherwise fit.
void add_fragmentation(SuspectList& list) {
  const GpuAccount& account = list.account;
  if (!list.memory.is_oom() || list.memory.needs.peak() > list.memory.room()) return;
  list.add(GpuPattern::fragmentation, Cause::gpu_fragmentation,
           account.reserved - account.allocated)
      .location = account.line;
}

bool has_unusual_input(const GpuAccount& account) {
  const GpuStep& step = account.step;
  return account.steps > 1 && !step.usual_shape.empty() &&
         element_count(step.input_shape) >= 1.5 * element_count(step.usual_shape);
}

bool differs_only_in_batch(const GpuStep& step) {
  return step.input_shape.size() > 1 && std::ranges::equal(step.input_shape | std::views::drop(1),
                                                           step.usual_shape | std::views::drop(1));
}

/// Whether earlier steps like this one fitted, so that something else must have changed since.
bool has_fitted_before(const GpuMemory& memory) {
  return memory.account.steps > 1 && memory.work == Work::training &&
         !has_unusual_input(memory.account);
}

GpuSuspect training_state(const GpuMemory& memory) {
  const GpuAccount& account = memory.account;
  GpuSuspect suspect{GpuPattern::training_state, Cause::training_state};
  for (const auto kind : {OwnerKind::weights, OwnerKind::gradients, OwnerKind::optimizer}) {
    suspect.bytes += bytes_of(account, kind);
  }
  Bytes largest = 0;
  const auto consider = [&](Bytes bytes, const auto& model_or_optimizer) {
    if (bytes <= largest) return;
    largest = bytes;
    suspect.holder = model_or_optimizer.holder;
    suspect.location = model_or_optimizer.line;
  };
  for (const GpuModel& model : account.models) consider(weights_of(model, account), model);
  for (const GpuOptimizer& optimizer : account.optimizers) {
    consider(optimizer.full_state.value_or(optimizer.state), optimizer);
  }
  return suspect;
}

/// Blames the work itself. `spare` is what the other suspects take.
GpuSuspect blame_work(const GpuMemory& memory, Bytes spare) {
  const GpuAccount& account = memory.account;
  const GpuNeeds& needs = memory.needs;
  const Bytes room = memory.room().value_or(account.reserved);
  const Bytes own =
      bytes_of(account, OwnerKind::activations) + bytes_of(account, OwnerKind::temporary);
  const bool has_model = bytes_of(account, OwnerKind::weights) >= room / 10;
  if (memory.work == Work::save ||
      (memory.work == Work::load && has_model && needs.for_batch() >= room / 10)) {
    return {GpuPattern::transfer, cause_of_copy(memory.work), own};
  }
  const bool is_in_state_alone = account.stage == GpuStage::optimizer ||
                                 account.stage == GpuStage::loading || memory.work == Work::load;
  if (is_in_state_alone || no_batch_fits(needs, room + spare)) return training_state(memory);

  GpuSuspect suspect{GpuPattern::activations, Cause::activations, own};
  if (memory.work == Work::validation) {
    suspect = {GpuPattern::validation_work, Cause::validation_spike, own};
  } else if (has_unusual_input(account) && !differs_only_in_batch(account.step)) {
    suspect = {GpuPattern::large_input, Cause::step_spike, own};
  }
  if (const GpuOwner* owner = largest_of(account, OwnerKind::activations)) {
    suspect.owner = *owner;
    suspect.holder = owner->holder;
    suspect.location = owner->line;
  } else if (const GpuOwner* passing = largest_of(account, OwnerKind::temporary)) {
    suspect.location = passing->line;
  }
  return suspect;
}

/// Whether the failure would not have happened without `suspects`.
bool explain_failure(const std::vector<GpuSuspect>& suspects, const GpuMemory& memory) {
  const GpuNeeds& needs = memory.needs;
  Bytes spare = 0;
  for (const GpuSuspect& suspect : suspects) {
    if (suspect.pattern == GpuPattern::gradients_in_validation) return true;
    // Tensors that were there from the first step are the job's data, unless they dwarf its work.
    const bool is_data =
        suspect.pattern == GpuPattern::kept_tensors && suspect.bytes < needs.for_batch();
    if (!is_data || has_fitted_before(memory)) spare += suspect.bytes;
  }
  if (spare == 0 || has_fitted_before(memory)) return spare > 0;
  const bool is_little_known = needs.basis == GpuNeeds::Basis::partial;
  return needs.peak() - spare <= memory.room().value_or(memory.account.reserved) &&
         (!is_little_known || spare >= needs.activations);
}

}  // namespace

bool GpuSuspect::is_mistake() const {
  using enum GpuPattern;
  return pattern == kept_graphs || pattern == gradients_in_validation ||
         pattern == reloaded_models || pattern == deleted_models || pattern == kept_by_notebook;
}

std::vector<GpuSuspect> find_suspects(const GpuMemory& memory, const RunSummary& summary) {
  SuspectList list{memory, training_account(summary, memory.account.device)};
  add_owners(list);
  for (const GpuModel& model : memory.account.models) add_model(list, model);
  add_other_processes(list);
  add_fragmentation(list);
  auto suspects = std::move(list.suspects);
  const Bytes allocated = memory.account.allocated;
  const Bytes scale = memory.is_oom() ? memory.room().value_or(allocated) : allocated;
  std::erase_if(suspects, [&](const GpuSuspect& suspect) {
    return suspect.bytes <= scale / (suspect.is_mistake() ? 20 : 10);
  });
  for (GpuSuspect& suspect : suspects) {
    // The remedy goes around the call of the model, not where its outputs are kept.
    if (suspect.pattern != GpuPattern::gradients_in_validation) continue;
    const GpuOwner* saved = largest_of(memory.account, OwnerKind::activations);
    if (saved && saved->line) suspect.location = saved->line;
  }
  std::ranges::sort(suspects, std::greater{}, &GpuSuspect::bytes);
  return suspects;
}

GpuVerdict GpuVerdict::of(const GpuMemory& memory, const RunSummary& summary) {
  const auto suspects = find_suspects(memory, summary);
  GpuVerdict verdict;
  Bytes lacking = memory.needs.peak() - memory.room().value_or(memory.account.reserved);
  if (!explain_failure(suspects, memory)) {
    Bytes spare = 0;
    for (const GpuSuspect& suspect : suspects) spare += suspect.bytes;
    verdict.causes.push_back(blame_work(memory, spare));
    lacking = 0;
  }
  for (const GpuSuspect& suspect : suspects) {
    const bool is_needed = verdict.causes.empty() || (lacking > 0 && !has_fitted_before(memory));
    (is_needed || suspect.is_mistake() ? verdict.causes : verdict.others).push_back(suspect);
    // Without gradients, the blocks that had not run would save nothing either.
    lacking = suspect.pattern == GpuPattern::gradients_in_validation ? 0 : lacking - suspect.bytes;
  }
  for (GpuSuspect& cause : verdict.causes) {
    if (!cause.location && cause.pattern != GpuPattern::other_process) {
      cause.location = memory.account.line;
    }
  }
  return verdict;
}

}  // namespace lowtide
