#pragma once

#include "monitor/recording/records/gpu.h"
#include "monitor/recording/schema/common.h"

/// The JSON names of the fields in records/gpu.h. See schema.h.
namespace lowtide::schema {

void fields(Is<GpuPeak> auto& peak, auto visit) {
  visit("device", peak.device);
  visit("phase", peak.phase);
  visit("allocated", peak.allocated);
  visit("reserved", peak.reserved);
}

void fields(Is<GpuInUse> auto& gpu, auto visit) {
  visit("uuid", gpu.uuid);
  visit("name", gpu.name);
  visit("capacity", gpu.capacity);
  visit("reserved", gpu.reserved);
}

void fields(Is<GpuResidence> auto& residence, auto visit) {
  visit("time", residence.time);
  visit("steps", residence.steps);
  visit("reserved", residence.reserved);
  visit("dedicated", residence.on_card);
  visit("shared", residence.in_ram);
}

void fields(Is<GpuOwner> auto& owner, auto visit) {
  visit("kind", owner.kind);
  visit("bytes", owner.bytes);
  visit("holder", owner.holder);
  visit("line", owner.line);
  visit("tensors", owner.tensors);
  visit("fixed", owner.fixed);
  visit("float32", owner.float32);
  visit("type", owner.type);
  visit("keeper", owner.keeper);
  visit("items", owner.items);
  visit("graph", owner.graph);
  visit("like_weights", owner.like_weights);
  visit("of_batch", owner.of_batch);
  visit("ema", owner.ema);
  visit("garbage", owner.garbage);
}

void fields(Is<GpuModel> auto& model, auto visit) {
  visit("holder", model.holder);
  visit("type", model.type);
  visit("line", model.line);
  visit("bytes", model.bytes);
  visit("elsewhere", model.elsewhere);
  visit("dtype", model.dtype);
  visit("float32", model.float32);
  visit("trainable", model.trainable);
  visit("trainable_count", model.trainable_count);
  visit("optimized", model.optimized);
  visit("training", model.training);
  visit("checkpointing", model.checkpointing);
  visit("ema", model.ema);
  visit("ran", model.ran);
  visit("twin_of", model.twin_of);
  visit("equal", model.equal);
  visit("deleted", model.deleted);
  visit("kept_by", model.kept_by);
  visit("kept_line", model.kept_line);
}

void fields(Is<GpuOptimizer> auto& optimizer, auto visit) {
  visit("holder", optimizer.holder);
  visit("type", optimizer.type);
  visit("line", optimizer.line);
  visit("parameters", optimizer.parameters);
  visit("parameter_count", optimizer.parameter_count);
  visit("state", optimizer.state);
  visit("full_state", optimizer.full_state);
  visit("step_temporary", optimizer.step_temporary);
  visit("eight_bit", optimizer.eight_bit);
}

void fields(Is<GpuBlocks> auto& blocks, auto visit) {
  visit("holder", blocks.holder);
  visit("count", blocks.count);
  visit("done", blocks.done);
  visit("bytes", blocks.bytes);
  visit("each", blocks.each);
  visit("input", blocks.input);
}

void fields(Is<GpuStep> auto& step, auto visit) {
  visit("batch_size", step.batch_size);
  visit("input_shape", step.input_shape);
  visit("usual_shape", step.usual_shape);
  visit("usual_peak", step.usual_peak);
  visit("autocast", step.autocast);
  visit("grad_enabled", step.grad_enabled);
  visit("eval_mode", step.eval_mode);
  visit("checkpointing", step.checkpointing);
  visit("compiled", step.compiled);
  visit("forward_peak", step.forward_peak);
  visit("backward_peak", step.backward_peak);
  visit("optimizer_peak", step.optimizer_peak);
  visit("forward_gradients", step.forward_gradients);
  visit("activations", step.activations);
  visit("fixed_activations", step.fixed_activations);
  visit("start_temporary", step.start_temporary);
  visit("autocast_activations", step.autocast_activations);
  visit("autocast_weights", step.autocast_weights);
  visit("blocks", step.blocks);
  visit("output", step.output);
}

void fields(Is<GpuNeighbour> auto& neighbour, auto visit) {
  visit("pid", neighbour.pid);
  visit("bytes", neighbour.bytes);
  visit("in_job", neighbour.in_job);
}

void fields(Is<GpuAccount> auto& account, auto visit) {
  visit("device", account.device);
  visit("name", account.name);
  visit("uuid", account.uuid);
  visit("emulates_bf16", account.emulates_bf16);
  visit("moment", account.moment);
  visit("stage", account.stage);
  visit("line", account.line);
  visit("stack", account.stack);
  visit("seconds", account.seconds);
  visit("incomplete", account.incomplete);
  visit("capacity", account.capacity);
  visit("free", account.free);
  visit("outside", account.outside);
  visit("allowed", account.allowed);
  visit("reserved", account.reserved);
  visit("allocated", account.allocated);
  visit("requested", account.requested);
  visit("fragmented", account.fragmented);
  visit("largest_free", account.largest_free);
  visit("allocator", account.allocator);
  visit("expandable_segments", account.expandable_segments);
  visit("owners", account.owners);
  visit("models", account.models);
  visit("optimizers", account.optimizers);
  visit("step", account.step);
  visit("framework", account.framework);
  visit("world_size", account.world_size);
  visit("time", account.time);
  visit("pid", account.pid);
  visit("rank", account.rank);
  visit("phase", account.phase);
  visit("epoch", account.epoch);
  visit("steps", account.steps);
  visit("context", account.context);
  visit("neighbours", account.neighbours);
}

}  // namespace lowtide::schema
