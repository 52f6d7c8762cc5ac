#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "report/document/document.h"

namespace lowtide {

inline constexpr std::size_t text_columns = 80;

/// For a terminal: only sections keep their titles, and findings leave out their evidence.
std::string render_text(const Document& document);

/// The text made printable and broken into lines of `width`, each ending in a line feed.
std::string wrap_text(std::string_view text, std::string_view indent = "",
                      std::size_t width = text_columns);

/// The bar in symbols, and then the lines of its legend.
std::vector<std::string> draw_in_text(const StackedBar& bar);

/// GitHub's Markdown, short enough for an issue. The job's text can start no markup, link, mention
/// or new line in it.
std::string render_markdown(const Document& document);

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
