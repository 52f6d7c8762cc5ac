#pragma once

#include "diagnose/case.h"

/// One detector for each cause, each in a file of that name. docs/causes.md gives their rules.
namespace lowtide {

void find_retained_graph(Case& found);
void find_retained_objects(Case& found);
void find_uncollected_cycles(Case& found);
void find_heap_fragmentation(Case& found);
void find_native_growth(Case& found);

void find_worker_copy_on_write(Case& found);
void find_worker_growth(Case& found);
void find_worker_pileup(Case& found);
void find_retained_batches(Case& found);
void find_loader_queue(Case& found);
void find_file_cache(Case& found);

void find_save_spike(Case& found);
void find_load_spike(Case& found);
void find_validation_spike(Case& found);
void find_duplicate_weights(Case& found);          // in a validation
void find_lasting_duplicate_weights(Case& found);  // in training
void find_idle_weights(Case& found);

void find_gpu_growth(Case& found);
void find_gpu_fragmentation(Case& found);
void find_unexplained_growth(Case& found);

}  // namespace lowtide
