#pragma once

#include "monitor/diagnose/diagnosis.h"
#include "report/document/document.h"

namespace lowtide {

/// What the finding is, where, what to change and what that saves.
Answer answer_of(const Finding& finding);

/// With its evidence.
FindingList::Item item_of(const Finding& finding);

}  // namespace lowtide
