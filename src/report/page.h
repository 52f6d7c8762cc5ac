#pragma once

#include <string_view>

/// The files of page/, which cmake/embed_page.cmake builds into the program.
namespace lowtide::page {

extern const std::string_view markup;  // with {{slots}} to fill
extern const std::string_view style;
extern const std::string_view script;

/// SHA-256 in base 64. The page's security policy lets nothing else run.
extern const std::string_view style_hash;
extern const std::string_view script_hash;

}  // namespace lowtide::page
