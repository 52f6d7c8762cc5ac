#pragma once

#include <string>

#include "report/findings/cause_text.h"

/// The sentences of each ending: one `write` for each kind of evidence in diagnose/explanation.h.
/// A summary's first sentence also opens the answer when a finding gives the ending's cause.
namespace lowtide {

struct EndingWriter : TextBuilder {
  /// When the job failed, for a summary: "in epoch 3".
  [[nodiscard]] std::string moment() const;

  /// Quotes the exception's message, if there is one.
  void quote_exception();

  /// Quotes it, and adds to the evidence who raised it and where. False if there is none.
  bool write_exception();

  void write_last_reading();

  const Explanation& explanation;
};

/// "the trainer of rank 1 (`python`, pid 7)"
std::string format_victim(const Victim& victim, const Wording& wording);

// kills.cpp
void write(EndingWriter& out, const evidence::FatalKill& fatal);
void write(EndingWriter& out, const evidence::SurvivedKill& survived);
void write(EndingWriter& out, const evidence::LostRecording& lost);
void write(EndingWriter& out, const evidence::UnattributedKill& kill);
void write_kill_beside(EndingWriter& out, const evidence::SurvivedKill& survived);

// failures.cpp
void write(EndingWriter& out, const evidence::GpuExhausted& exhausted);
void write(EndingWriter& out, const evidence::FullShm& shm);
void write(EndingWriter& out, const evidence::BusError& error);
void write(EndingWriter& out, const evidence::DescriptorsExhausted& exhausted);
void write(EndingWriter& out, const evidence::UncaughtException& exception);
void write(EndingWriter& out, const Thrashing& thrashing);
std::string describe_thrashing(const Thrashing& thrashing);

// commit_limit.cpp
void write(EndingWriter& out, const evidence::CommitExhausted& exhausted);

/// Where the job failed in another way while Windows' commit limit was near.
void write_commit_beside(EndingWriter& out, const CommitUse& commit);

}  // namespace lowtide
