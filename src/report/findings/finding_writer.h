#pragma once

#include <string>
#include <string_view>

#include "monitor/diagnose/finding.h"
#include "report/findings/finding_text.h"
#include "report/findings/text_builder.h"

namespace lowtide {

/// Puts one finding into words. The sentences on evidence that causes share come before and after
/// those of the cause's own `write`.
class FindingWriter : public TextBuilder<FindingText> {
 public:
  explicit FindingWriter(const Finding& finding);

 private:
  // trainer_causes.cpp
  void write(const evidence::RetainedGraph& graph);
  void write(const evidence::RetainedObjects& objects);
  void write(const evidence::RetainedOpaqueObjects& objects);
  void write(const evidence::UncollectedCycles& cycles);
  void write(const evidence::GrowingFreeHeap& heap);
  void write(const evidence::ForkedFreeHeap& heap);
  void write(const evidence::NativeGrowth& native);
  void write(const evidence::GpuGrowth& growth);
  void write(const evidence::GpuFragmentation& oom);
  void write(const evidence::UnexplainedGrowth& unexplained);

  // loader_causes.cpp
  void write(const evidence::WorkerCopyOnWrite& copying);
  void write(const evidence::WorkerGrowth& growth);
  void write(const evidence::WorkerPileup& pileup);
  void write(const evidence::RetainedBatches& batches);
  void write(const evidence::LoaderQueue& queue);
  void write(const evidence::FileCache& cache);

  // spike_causes.cpp
  void write(const evidence::SaveCopy& copy);
  void write(const evidence::TransientInSave& transient);
  void write(const evidence::CheckpointReadWhole& checkpoint);
  void write(const evidence::CheckpointKept& checkpoint);
  void write(const evidence::TransientInLoad& transient);
  void write(const evidence::ValidationHolder& validation);
  void write(const evidence::ValidationPeak& validation);
  void write(const evidence::DuplicateWeights& duplicate);
  void write(const evidence::IdleWeights& idle);
  void write_transient(std::string_view phase, Bytes peak);

  // finding_writer.cpp
  void write_shared(const GrowthShare& growth);
  void write_shared(const CensusGrowth& growth);
  void write_shared(const CensusSpike& spike);
  void write_shared(const SingleRankGrowth& growth);
  void write_shared(const NodeSpread& spread);

  /// Adds "<the holder> <predicate>." to the summary, if the finding has a holder.
  void name_holder(std::string_view predicate);

  /// Begins a sentence: "`__main__.history`, a list of 12 items," or "A list that has no name".
  [[nodiscard]] std::string holder_as_subject() const;

  /// "38.0 MiB per epoch", for a rate in the unit of the finding's growth.
  [[nodiscard]] std::string format_rate(double rate) const;

  const Finding& finding_;
  const std::string size_;  // the finding's `bytes`
  const Holder holder_;     // empty if the finding has none
  const std::string when_;  // `holder_` was seen: "in epoch 3"
};

}  // namespace lowtide
