#pragma once

#include "monitor/recording/records.h"

namespace lowtide {

/// Masks every text that a probe has taken from the job. Nothing may use the message before.
void mask_secrets_in(ProbeMessage& message);

}  // namespace lowtide
