#pragma once

#include "monitor/diagnose/context.h"

namespace lowtide {

/// Claims `bytes` of `growth` for a holder, and names it. If the holder has a bound, no forecast
/// goes past it, and filling up to it is no problem as long as that fits.
Finding& claim_for_holder(DiagnosisContext& context, evidence::OfCause evidence, Growth& growth,
                          double bytes, const Holder& holder, const Census& census);

Finding& claim_for_holder(DiagnosisContext& context, evidence::OfCause evidence, Growth& growth,
                          double bytes, const HolderGrowth& grown);

/// Makes the finding a note if its holder is filling up to a bound that the user has chosen.
void excuse_if_bounded(const DiagnosisContext& context, Finding& finding);

}  // namespace lowtide
