#include "report/actions.h"

#include <fmt/format.h>

#include "report/wording.h"

namespace lowtide {
namespace {

Passage on_fixes(const std::vector<Fix>& fixes) {
  Passage passage{.title = "Fixes"};
  for (const Fix& fix : fixes) {
    passage.paragraphs.push_back(fmt::format(
        "`{}`: {} in {}{}.{}", fix.action, wording::counted(fix.count, "time"),
        format_duration(fix.seconds), fix.bytes ? ", giving back " + format_size(*fix.bytes) : "",
        fix.detail ? " " + *fix.detail : ""));
  }
  if (fixes.empty()) passage.paragraphs.emplace_back("`--fix` found nothing to do.");
  return passage;
}

}  // namespace

std::vector<Passage> passages_on_actions(const Account& account) {
  std::vector<Passage> passages;
  if (account.header.fix) passages.push_back(on_fixes(account.actions.fixes()));
  return passages;
}

}  // namespace lowtide
