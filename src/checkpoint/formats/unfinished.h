#pragma once

#include <functional>
#include <string_view>

#include "checkpoint/io/input_file.h"

/// Downloaders reserve a file's whole size first, so what has not arrived reads as zeros.
namespace lowtide {

inline constexpr std::string_view zeros_remark = "it ends in zeros, as an unfinished download does";

/// Throws CorruptError if the file that starts with `head` holds nothing yet, and FormatError if it
/// is an impostor.
void refuse_placeholder(const fs::path& path, std::string_view head);

bool ends_in_zeros(const InputFile& file, Bytes at_least = 16);

/// Calls `read`. If that finds damage, and the file ends in zeros, the error says so too.
void noting_zeros(const InputFile& file, const std::function<void()>& read);

}  // namespace lowtide
