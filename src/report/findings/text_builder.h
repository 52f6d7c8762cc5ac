#pragma once

#include <fmt/format.h>

#include <string>
#include <utility>

namespace lowtide {

/// Collects the sentences of a finding or an ending.
template <typename Text>
class TextBuilder {
 public:
  template <typename... Args>
  void summary(fmt::format_string<Args...> sentence, Args&&... args) {
    append(text.summary, fmt::format(sentence, std::forward<Args>(args)...));
  }

  template <typename... Args>
  void evidence(fmt::format_string<Args...> sentence, Args&&... args) {
    text.evidence.push_back(fmt::format(sentence, std::forward<Args>(args)...));
  }

  template <typename... Args>
  void remedy(fmt::format_string<Args...> sentence, Args&&... args) {
    append(text.remedy, fmt::format(sentence, std::forward<Args>(args)...));
  }

  Text text;

 private:
  static void append(std::string& paragraph, const std::string& sentence) {
    if (!paragraph.empty()) paragraph += ' ';
    paragraph += sentence;
  }
};

}  // namespace lowtide
