#pragma once

#include <string>

#include "report/document/document.h"

namespace lowtide {

/// GitHub's Markdown, short enough for an issue. The job's text can start no markup, link, mention
/// or new line in it.
std::string render_markdown(const Document& document);

}  // namespace lowtide
