#pragma once

#include <functional>
#include <string>
#include <string_view>

#include "stream/input_file.h"

/// Names what lies in a file's place after a download, a clone or a copy has gone wrong.
namespace lowtide {

/// Throws FormatError for a folder, a pipe and the like, without opening it, and SystemError.
InputFile open_regular(const fs::path& path);

/// Throws FormatError if the file that starts with `head` is a Git LFS pointer or a server's reply,
/// and CorruptError if it holds nothing. Any other JSON passes.
void refuse_placeholder(const fs::path& path, std::string_view head);

/// The start of the text in one line, or nothing if it is no text.
std::string excerpt_of(std::string_view head);

/// Downloaders reserve a file's whole size first, so what has not arrived reads as zeros.
bool ends_in_zeros(const InputFile& file, Bytes at_least = 16);

inline constexpr std::string_view zeros_remark = "it ends in zeros, as an unfinished download does";

/// Calls `read`. If that finds damage, and the file ends in zeros, the error says so too.
void noting_zeros(const InputFile& file, const std::function<void()>& read);

/// Without a byte order mark and blank space.
std::string_view bare_text(std::string_view text);

}  // namespace lowtide
