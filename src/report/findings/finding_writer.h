#pragma once

#include <string>
#include <utility>

#include "monitor/diagnose/finding.h"
#include "report/findings/cause_text.h"

namespace lowtide {

/// Begins a sentence: "`__main__.history`, a list of 12 items," or "A list that has no name".
std::string describe_holder(const Holder& holder);

/// A finding's text in the making, with the sentences and phrases that causes share. Each cause's
/// own sentences are in causes/.
struct FindingWriter : TextBuilder {
  explicit FindingWriter(const Finding& found);

  /// The sentences on shared evidence that come before, and after, the cause's own.
  void write_opening();
  void write_closing();

  /// Adds "<the holder> <predicate>." to the summary, if the finding has a holder.
  template <typename... Args>
  void name_holder(fmt::format_string<Args...> predicate, Args&&... args) {
    if (!finding.seen) return;
    summary("{} {}.", describe_holder(holder), fmt::format(predicate, std::forward<Args>(args)...));
  }

  /// "38.0 MiB per epoch", for a rate in the unit of the finding's growth.
  [[nodiscard]] std::string format_rate(double rate) const;

  const Finding& finding;
  const std::string size;  // the finding's `bytes`
  const Holder holder;     // empty if the finding has none
  const std::string when;  // `holder` was seen: "in epoch 3"
};

}  // namespace lowtide
