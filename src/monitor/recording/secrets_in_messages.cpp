// Which mask each field of a probe's message gets.
#include <algorithm>
#include <utility>

#include "monitor/recording/secrets.h"
#include "monitor/recording/source_masker.h"

namespace lowtide {
namespace {

void mask_field(std::string& text, std::string (*masker)(std::string_view)) {
  text = masker(text);
}

void mask_field(std::optional<std::string>& text, std::string (*masker)(std::string_view)) {
  if (text) *text = masker(*text);
}

void mask_native_state(NativeState& state) {
  mask_field(state.input_line, mask_path);
  for (const auto& [extension, count] : std::exchange(state.open_files, {})) {
    state.open_files[mask_name(extension)] = count;
  }
  for (auto* uses : {&state.profilers, &state.libraries}) {
    for (NativeUse& use : *uses) {
      mask_field(use.name, mask_path);
      mask_field(use.line, mask_path);
      mask_field(use.holder, mask_variable);
    }
  }
}

void mask_origin(CopyOrigin& origin) {
  for (auto* line : {&origin.line, &origin.restored_at, &origin.read_at, &origin.needed_at}) {
    mask_field(*line, mask_path);
  }
  for (auto* code : {&origin.source, &origin.file, &origin.twin, &origin.pipeline}) {
    mask_field(*code, mask_code);
  }
  mask_field(origin.variable, mask_variable);
  for (auto& reference : origin.references) mask_field(reference, mask_variable);
  for (auto* items : {&origin.components, &origin.into}) {
    for (const auto& [key, code] : std::exchange(*items, {})) {
      (*items)[key.empty() ? key : mask_name(key)] = mask_code(code);
    }
  }
}

void mask_holder(Holder& holder) {
  if (holder.queue) mask_field(holder.queue->line, mask_path);
  if (holder.origin) mask_origin(*holder.origin);
  mask_field(holder.path, mask_variable);
  mask_field(holder.line, mask_path);
  if (auto& addition = holder.addition) {
    mask_field(addition->line, mask_path);
    mask_field(addition->target, mask_code);
    mask_field(addition->value, mask_code);
  }
}

/// The other fields are names in the job's code.
void mask_stack(std::vector<StackFrame>& stack) {
  for (StackFrame& frame : stack) mask_field(frame.line, mask_path);
}

void mask_gpu_account(GpuAccount& account) {
  const auto mask_holder_and_line = [](auto& entry) {
    mask_field(entry.holder, mask_variable);
    mask_field(entry.line, mask_path);
  };
  mask_field(account.line, mask_path);
  mask_field(account.phase, mask_name);
  for (auto& line : account.stack) mask_field(line, mask_path);
  std::ranges::for_each(account.owners, mask_holder_and_line);
  std::ranges::for_each(account.optimizers, mask_holder_and_line);
  for (GpuModel& model : account.models) {
    mask_holder_and_line(model);
    mask_field(model.twin_of, mask_variable);
    mask_field(model.deleted, mask_variable);
    mask_field(model.kept_line, mask_path);
    for (auto& holder : model.kept_by) mask_field(holder, mask_variable);
  }
  for (GpuBlocks& blocks : account.step.blocks) mask_field(blocks.holder, mask_variable);
}

void mask_call(ModuleCall& call) {
  mask_field(call.line, mask_path);
  mask_field(call.caller, mask_path);
}

void mask_holdings(Holdings& census) {
  mask_field(census.fault, mask_secrets);
  mask_field(census.line, mask_path);
  if (census.origin) mask_origin(*census.origin);
  mask_stack(census.stack);
  std::ranges::for_each(census.holders, mask_holder);
  if (census.native) mask_native_state(*census.native);
  if (census.garbage) mask_holder(*census.garbage);
}

}  // namespace

/// A notice and a fix's detail are lowtide's own sentences, and never quote the job.
void mask_secrets_in(ProbeMessage& message) {
  mask_field(message.path, mask_saved_path);
  mask_field(message.phase, mask_name);
  mask_field(message.ended, mask_name);
  mask_field(message.line, mask_path);
  for (const auto& [name, count] : std::exchange(message.counts, {})) {
    message.counts[mask_name(name)] += count;
  }
  for (GpuPeak& peak : message.gpu_peaks) mask_field(peak.phase, mask_name);
  mask_field(message.fault, mask_secrets);
  if (auto& rescue = message.rescue) {
    mask_field(rescue->fault, mask_exception);
    if (rescue->checkpoint) rescue->checkpoint->path = mask_path(rescue->checkpoint->path);
    for (Omission& omission : rescue->omissions) mask_field(omission.error, mask_exception);
  }
  if (auto& failure = message.failure) {
    mask_field(failure->message, mask_secrets);
    mask_field(failure->line, mask_path);
    for (auto& cause : failure->causes) mask_field(cause, mask_exception);
    std::ranges::for_each(failure->holders, mask_holder);
  }
  for (InputRange& range : message.input_ranges) {
    mask_call(range.call);
    mask_field(range.argument, mask_variable);
  }
  if (auto& nan = message.nan) {
    mask_call(nan->call);
    mask_field(nan->argument, mask_variable);
    if (nan->finite) mask_call(*nan->finite);
  }
  if (auto& input = message.large_input) {
    mask_field(input->name, mask_name);
    mask_field(input->line, mask_path);
  }
  if (message.gpu_account) mask_gpu_account(*message.gpu_account);
  if (message.height) mask_stack(message.height->stack);
  if (message.simulation) {
    for (Doubt& doubt : message.simulation->doubts) {
      mask_field(doubt.line, mask_path);
      mask_field(doubt.within, mask_path);
    }
  }
  if (message.inventory) {
    for (InventoryItem& item : message.inventory->items) {
      item.holder = mask_variable(item.holder);
      mask_field(item.line, mask_path);
    }
  }
  if (message.census) mask_holdings(*message.census);
}

}  // namespace lowtide
