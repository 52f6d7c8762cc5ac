#pragma once

#include <string>
#include <utility>

#include "monitor/diagnose/finding.h"
#include "report/findings/cause_text.h"
#include "report/findings/holder_names.h"

namespace lowtide {

/// A finding's text in the making, with the sentences and phrases that causes share. Each cause's
/// own sentences are in causes/.
struct FindingWriter : TextBuilder {
  explicit FindingWriter(const Finding& found);

  /// The sentences on shared evidence that come before, and after, the cause's own.
  void write_opening();
  void write_closing();

  /// Adds "<the holder's plain name> <predicate>." to the summary, if the finding has a holder.
  void blame_holder(std::string_view predicate);

  /// Adds "<the holder's exact name> <predicate>." to the evidence, if the finding has a holder.
  template <typename... Args>
  void holder_evidence(fmt::format_string<Args...> predicate, Args&&... args) {
    if (!finding.seen) return;
    evidence("{} {}.", describe_holder(holder),
             fmt::format(predicate, std::forward<Args>(args)...));
  }

  /// A remedy saves the finding's `bytes`, unless a cause calls one of these.
  void saves_at_most();
  void saves_unknown() { text.saving.clear(); }

  /// Adds "`lowtide run --fix` <predicate>." to the settings, unless the job had that flag.
  void offer_fix(std::string_view predicate);

  /// "38.0 MiB per epoch", for a rate in the unit of the finding's growth.
  [[nodiscard]] std::string format_rate(double rate) const;

  const Finding& finding;
  const std::string size;    // the finding's `bytes`
  const char* const memory;  // "RAM" or "GPU memory"
  const Holder holder;       // empty if the finding has none
  const std::string when;    // `holder` was seen: "in epoch 3"
};

}  // namespace lowtide
