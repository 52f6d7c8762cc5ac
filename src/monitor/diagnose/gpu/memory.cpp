#include "monitor/diagnose/gpu/memory.h"

#include <algorithm>
#include <cstdlib>
#include <functional>

namespace lowtide {
namespace {

/// Makes the figures agree, whatever a recording holds.
GpuAccount balanced(GpuAccount account) {
  auto& owners = account.owners;
  Bytes owned = 0;
  for (const GpuOwner& owner : owners) owned += owner.bytes;
  if (owned < account.allocated) owners.push_back({.bytes = account.allocated - owned});
  std::ranges::sort(owners, std::greater{}, &GpuOwner::bytes);
  account.allocated = std::max(account.allocated, owned);
  account.reserved = std::max(account.reserved, account.allocated);
  account.fragmented = std::min(account.fragmented, {account.reserved - account.allocated});
  account.context = std::min(account.context, account.outside);
  return account;
}

GpuMemory::Work work_of(const GpuAccount& account, const RunSummary& summary) {
  using enum GpuMemory::Work;
  if (account.phase == "validation") {
    // With no trainer and nothing to train, a pass over a loader is the job's whole work.
    const bool only_infers = account.steps == 0 && account.optimizers.empty() &&
                             !summary.wording().has_validations &&
                             account.framework.value_or("accelerate") == "accelerate";
    return only_infers ? other : validation;
  }
  if (account.phase == "save") return save;
  if (account.phase == "load") return load;
  const GpuStage stage = account.stage;
  if (stage == GpuStage::loading || account.phase == "set-up") return other;
  if (stage == GpuStage::backward || stage == GpuStage::optimizer) return training;
  // The probe knows a pass for a validation only once it has fed no step. Some jobs train in eval
  // mode, so that mode shows a validation only if training had another.
  const GpuAccount* usual = training_account(summary, account.device);
  if (usual != nullptr && is_in_train_mode(*usual) && !is_in_train_mode(account)) return validation;
  if (account.optimizers.empty() && account.steps == 0) {
    return stage == GpuStage::forward && !account.step.eval_mode ? training : other;
  }
  return training;
}

Framework framework_of(const GpuAccount& account, const Header& header) {
  if (account.framework == "transformers") return Framework::transformers;
  if (account.framework == "lightning") return Framework::lightning;
  if (account.framework == "ultralytics") return Framework::ultralytics;
  if (account.framework != "accelerate") return Framework::torch;
  // diffusers' example scripts share this flag, and the flags that the remedies name.
  const bool is_example = std::ranges::any_of(header.command, [](const std::string& argument) {
    return argument.starts_with("--pretrained_model_name_or_path");
  });
  return is_example ? Framework::diffusers : Framework::accelerate;
}

void add_owner(std::vector<OwnerChange>& changes, const GpuOwner& owner,
               Bytes OwnerChange::* side) {
  auto same = std::ranges::find_if(changes, [&](const OwnerChange& known) {
    return known.kind == owner.kind && known.holder == owner.holder;
  });
  if (same == changes.end()) same = changes.insert(same, {owner.kind, owner.holder});
  (*same).*side += owner.bytes;
  if (owner.line) same->line = owner.line;
}

}  // namespace

std::shared_ptr<const GpuMemory> GpuMemory::of(const GpuAccount& account,
                                               const RunSummary& summary) {
  GpuMemory memory{.account = balanced(account),
                   .work = work_of(account, summary),
                   .framework = framework_of(account, summary.header)};
  if (memory.work == Work::validation) memory.account.phase = "validation";
  if (memory.work == Work::other && account.phase == "validation") memory.account.phase.reset();
  const bool is_training = memory.work == Work::training;
  // With no loader to show an epoch, the probe knows of no phase.
  if (!account.phase && is_training) memory.account.phase = "epoch";
  const bool runs_no_model = account.stage == GpuStage::loading || account.stage == GpuStage::other;
  if (!memory.account.phase && account.steps == 0 && runs_no_model) memory.account.phase = "set-up";
  const GpuAccount* whole = summary.gpu.whole_work_of(account);
  const GpuAccount furthest = whole != nullptr ? balanced(*whole) : memory.account;
  memory.needs = GpuNeeds::of(furthest, is_training);
  memory.options = options_for(furthest, memory.needs, memory.room(), is_training);
  if (memory.framework == Framework::ultralytics) {  // it has no setting for the others
    std::erase_if(memory.options, [](const GpuOption& option) {
      return option.change != GpuChange::batch_size && option.change != GpuChange::bf16;
    });
  }
  return std::make_shared<const GpuMemory>(std::move(memory));
}

std::shared_ptr<const GpuMemory> GpuMemory::of(const RunSummary& summary) {
  const GpuFailure* failure = summary.gpu.failure();
  const GpuAccount* account = failure ? &failure->account : summary.gpu.fullest();
  return account ? of(*account, summary) : nullptr;
}

Bytes GpuMemory::cached() const {
  return account.reserved - account.allocated - account.fragmented.value_or(0);
}

std::optional<Bytes> GpuMemory::other_processes() const {
  if (!account.outside || !account.context) return std::nullopt;
  return *account.outside - *account.context;
}

std::optional<Bytes> GpuMemory::free() const {
  if (!account.capacity || !account.outside) return std::nullopt;
  return std::max<Bytes>(*account.capacity - *account.outside - account.reserved, 0);
}

std::optional<Bytes> GpuMemory::room() const {
  if (!account.capacity || !account.outside) return account.allowed;
  return min_known(account.allowed, std::max<Bytes>(*account.capacity - *account.outside, 0));
}

std::optional<bool> GpuMemory::fits_with(const GpuOption& option) const {
  const auto limit = room();
  if (limit && needs.peak() - option.saves > *limit) return false;
  if (!limit || needs.basis != GpuNeeds::Basis::whole) return std::nullopt;
  const bool is_too_close =
      needs.peak() > *limit && needs.peak() - option.saves > times(*limit, max_fill);
  return is_too_close ? std::nullopt : std::optional(true);
}

const GpuAccount* training_account(const RunSummary& summary, const std::string& device) {
  const GpuAccount* found = nullptr;
  for (const GpuAccount& account : summary.gpu.peak_accounts()) {
    if (account.device != device || !interruption_of(account).empty()) continue;
    if (found == nullptr || is_in_train_mode(account)) found = &account;
  }
  return found;
}

GpuDifference GpuDifference::of(const GpuMemory& before, const GpuMemory& after) {
  GpuDifference difference;
  for (const auto& [memory, side] :
       {std::pair(&before, &OwnerChange::before), std::pair(&after, &OwnerChange::after)}) {
    for (const GpuOwner& owner : memory->account.owners) {
      add_owner(difference.owners, owner, side);
      add_owner(difference.kinds, {.kind = owner.kind, .bytes = owner.bytes}, side);
    }
  }
  std::erase_if(difference.owners, [](const OwnerChange& owner) { return owner.change() == 0; });
  for (auto* changes : {&difference.kinds, &difference.owners}) {
    std::ranges::sort(*changes, std::greater{},
                      [](const OwnerChange& one) { return std::abs(one.change()); });
  }
  return difference;
}

}  // namespace lowtide
