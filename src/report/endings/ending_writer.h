#pragma once

#include <optional>
#include <string>

#include "monitor/diagnose/explanation.h"
#include "report/endings/ending_text.h"
#include "report/findings/text_builder.h"

namespace lowtide {

/// Puts one ending into words, with a `write` for each kind of evidence.
class EndingWriter : public TextBuilder<EndingText> {
 public:
  explicit EndingWriter(const Explanation& explanation);

 private:
  // kills.cpp
  void write(const evidence::FatalKill& fatal);
  void write(const evidence::SurvivedKill& survived);
  void write(const evidence::LostRecording& lost);
  void write(const evidence::UnattributedKill& kill);
  void write_kill(const OomKill& kill);
  void write_kills(const evidence::Kills& kills);
  void write_aside(const evidence::SurvivedKill& survived);

  // failures.cpp
  void write(const evidence::GpuExhausted& exhausted);
  void write(const evidence::FullShm& shm);
  void write(const evidence::BusError& error);
  void write(const evidence::DescriptorsExhausted& exhausted);
  void write(const evidence::UncaughtException& exception);
  void write_shm_use(const std::optional<evidence::ShmUse>& shm);

  // ending_writer.cpp
  void write(const Thrashing& thrashing);

  /// Adds to the summary who raised the exception and where, and quotes the exception.
  void write_exception(const ExceptionInfo& exception);
  void quote(const ExceptionInfo& exception);

  /// "At the last reading the job held 3 GiB, with room for 1 GiB more.", or empty.
  [[nodiscard]] std::string last_reading() const;

  const Explanation& explanation_;
};

/// "the trainer of rank 1 (`python`, pid 7)"
std::string format_victim(const Victim& victim);

}  // namespace lowtide
