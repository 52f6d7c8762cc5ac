#pragma once

#include <fmt/format.h>

#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "monitor/diagnose/diagnosis.h"
#include "report/document/prose.h"

namespace lowtide {

/// A finding or an ending in words. Code is in backticks, and text from the job is not escaped.
/// Exact terms belong in `evidence` and `quotes`. The rest becomes a report's answer, and must make
/// sense to someone who knows only a trainer's settings.
struct CauseText {
  /// `remedy`, and then `setting`.
  [[nodiscard]] std::string all_remedies() const {
    std::string all = remedy;
    append_sentence(all, setting);
    return all;
  }

  std::string summary;
  std::vector<std::string> evidence;
  std::string remedy;  // may be empty for an ending
  std::string
      setting;  // what else helps, with no edit to the code; of an ending, whatever its cause
  std::string saving;               // of the remedy; empty if unknown
  std::vector<std::string> quotes;  // of an ending: lines of a log, or of an exception
};

CauseText text_of(const Finding& finding);
CauseText text_of(const Explanation& explanation);

/// A sentence on how `rank` stands out, if it does.
std::optional<std::string> describe_difference(const Rank& rank);

/// What the recording does and does not show of OOM kills.
std::string describe_oom_kills(const RunSummary& summary);

/// Collects the sentences of a CauseText.
class TextBuilder {
 public:
  template <typename... Args>
  void summary(fmt::format_string<Args...> sentence, Args&&... args) {
    append_sentence(text.summary, fmt::format(sentence, std::forward<Args>(args)...));
  }

  template <typename... Args>
  void evidence(fmt::format_string<Args...> sentence, Args&&... args) {
    text.evidence.push_back(fmt::format(sentence, std::forward<Args>(args)...));
  }

  template <typename... Args>
  void remedy(fmt::format_string<Args...> sentence, Args&&... args) {
    append_sentence(text.remedy, fmt::format(sentence, std::forward<Args>(args)...));
  }

  template <typename... Args>
  void setting(fmt::format_string<Args...> sentence, Args&&... args) {
    append_sentence(text.setting, fmt::format(sentence, std::forward<Args>(args)...));
  }

  CauseText text;
};

}  // namespace lowtide
