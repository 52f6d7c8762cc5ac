#include "report/ending.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "monitor/diagnose/explanation.h"
#include "report/prose.h"

namespace lowtide {

std::vector<Passage> passages_on_ending(const RunSummary& summary) {
  constexpr std::size_t longest_quote = 280;
  const auto found = explain_ending(summary);
  if (!found) return {};
  Passage passage{
      .title = fmt::format("{} ({})", found->fatal ? "Why it ended" : "What it went through",
                           found->cause),
      .paragraphs = {found->summary},
      .is_quotation = true};
  if (!found->evidence.empty()) {
    passage.paragraphs.push_back(fmt::format("{}", fmt::join(found->evidence, " ")));
  }
  if (!found->remedy.empty()) passage.paragraphs.push_back(found->remedy);
  for (const auto& line : found->quotes) passage.code.push_back(excerpt(line, longest_quote));
  return {passage};
}

}  // namespace lowtide
