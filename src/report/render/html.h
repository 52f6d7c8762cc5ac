#pragma once

#include <string_view>

#include "report/document/document.h"

namespace lowtide {

/// One page that needs no other file. It is written in pieces, so that the watcher never holds it
/// whole. The document must have one Chart.
void render_html(const TextSink& write, const Document& document);

/// The files of report/page/, which cmake/embed_page.cmake builds into the program.
namespace page {

extern const std::string_view markup;  // with {{slots}} to fill
extern const std::string_view style;
extern const std::string_view script;

/// SHA-256 in base 64, for the content security policy that lets nothing else run.
extern const std::string_view style_hash;
extern const std::string_view script_hash;

}  // namespace page
}  // namespace lowtide
