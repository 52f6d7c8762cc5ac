#pragma once

#include "monitor/diagnose/context.h"

/// The detectors. docs/reference/causes.md gives their rules, and docs/internals/adding-a-cause.md
/// the steps to add one.
namespace lowtide {

void find_retained_graph(DiagnosisContext& context);
void find_retained_objects(DiagnosisContext& context);
void find_uncollected_cycles(DiagnosisContext& context);
void find_growing_free_heap(DiagnosisContext& context);
void find_forked_free_heap(DiagnosisContext& context);

/// What oneDNN and cuDNN would keep a cache for, if the trainer that grew most has it.
std::optional<evidence::VaryingShapes> varying_shapes(const RunSummary& summary);

void find_native_growth(DiagnosisContext& context);
void find_pinned_memory(DiagnosisContext& context);
void find_step_spike(DiagnosisContext& context);
void find_backlog(DiagnosisContext& context);

void find_worker_copy_on_write(DiagnosisContext& context);
void find_worker_growth(DiagnosisContext& context);
void find_worker_pileup(DiagnosisContext& context);
void find_retained_batches(DiagnosisContext& context);
void find_loader_queue(DiagnosisContext& context);
void find_file_cache(DiagnosisContext& context);

void find_save_spike(DiagnosisContext& context);
void find_load_spike(DiagnosisContext& context);
void find_validation_spike(DiagnosisContext& context);
void find_duplicate_weights_in_validation(DiagnosisContext& context);
void find_duplicate_weights_in_training(DiagnosisContext& context);
void find_repeated_model(DiagnosisContext& context);
void find_idle_weights(DiagnosisContext& context);

void find_gpu_growth(DiagnosisContext& context);
void find_gpu_fragmentation(DiagnosisContext& context);
void find_unexplained_growth(DiagnosisContext& context);

/// If the job ran out of RAM, gives its last climb to the finding that accounts for it, or adds
/// one.
void explain_last_climb(DiagnosisContext& context);

}  // namespace lowtide
