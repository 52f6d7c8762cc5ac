#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "platform/file.h"

/// Names what lies in a file's place after a download, a clone or a copy has gone wrong.
namespace lowtide {

/// Throws FormatError for a folder, a pipe and the like, and SystemError for a link to nothing.
/// Any other trouble is left to whoever opens the file.
void require_regular_file(const fs::path& path);

/// What a file that starts with `head` is, if it is one of the usual accidents. The words follow
/// "<path> is ", and give the remedy where there is one.
std::optional<std::string> name_impostor(std::string_view head);

/// The start of the text in one line, or nothing if it is no text.
std::string excerpt_of(std::string_view head);

bool is_all_zeros(std::string_view bytes);

}  // namespace lowtide
