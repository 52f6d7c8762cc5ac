#pragma once

#include "report/findings/finding_writer.h"

/// The sentences of each cause: one `write` for each struct in diagnose/causes/evidence.h. Those
/// for an account of the GPU are in report/gpu/.
namespace lowtide {

// retained.cpp
void write(FindingWriter& out, const evidence::RetainedGraph& graph);
void write(FindingWriter& out, const evidence::RetainedObjects& objects);
void write(FindingWriter& out, const evidence::RetainedOpaqueObjects& objects);
void write(FindingWriter& out, const evidence::UncollectedCycles& cycles);
void write(FindingWriter& out, const evidence::GpuGrowth& growth);

// notebook.cpp
void write(FindingWriter& out, const evidence::KeptByNotebook& kept);

// heap.cpp
void write(FindingWriter& out, const evidence::GrowingFreeHeap& heap);
void write(FindingWriter& out, const evidence::ForkedFreeHeap& heap);

// native.cpp
void write_shapes(FindingWriter& out, const evidence::VaryingShapes& shapes);
void write(FindingWriter& out, const evidence::NativeGrowth& native);
void write(FindingWriter& out, const evidence::RetainedPinned& pinned);
void write(FindingWriter& out, const evidence::PinnedCache& cache);

// peaks.cpp
void write(FindingWriter& out, const evidence::StepSpike& spike);
void write(FindingWriter& out, const evidence::Backlog& backlog);

// loader.cpp
void write(FindingWriter& out, const evidence::WorkerCopyOnWrite& copying);
void write(FindingWriter& out, const evidence::WorkerGrowth& growth);
void write(FindingWriter& out, const evidence::WorkerPileup& pileup);
void write(FindingWriter& out, const evidence::RetainedBatches& batches);
void write(FindingWriter& out, const evidence::LoaderQueue& queue);
void write(FindingWriter& out, const evidence::FileCache& cache);

// saves.cpp
void write(FindingWriter& out, const evidence::SaveCopy& copy);
void write(FindingWriter& out, const evidence::Transient& transient);
void write(FindingWriter& out, const evidence::CheckpointReadWhole& checkpoint);
void write(FindingWriter& out, const evidence::CheckpointKept& checkpoint);
void write(FindingWriter& out, const evidence::BuiltBesideCheckpoint& checkpoint);

// validations.cpp
void write(FindingWriter& out, const evidence::ValidationHolder& validation);
void write(FindingWriter& out, const evidence::ValidationPeak& validation);

// weights.cpp
void write(FindingWriter& out, const evidence::DuplicateWeights& duplicate);
void write(FindingWriter& out, const evidence::RepeatedModel& repeated);
void write(FindingWriter& out, const evidence::IdleWeights& idle);

// fatal_spike.cpp
void write(FindingWriter& out, const evidence::FatalSpike& spike);
void write_last_climb(FindingWriter& out, const LastClimb& climb);

// inputs.cpp
void write(FindingWriter& out, const evidence::InputMismatch& mismatch);
void write(FindingWriter& out, const evidence::NanValues& values);

// unexplained.cpp
void write(FindingWriter& out, const evidence::UnexplainedGrowth& unexplained);

/// Shown by an account of the device, or by the figures in torch's error alone.
void write(FindingWriter& out, const evidence::GpuFragmentation& oom);

}  // namespace lowtide
