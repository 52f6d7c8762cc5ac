#pragma once

#include <fmt/format.h>

#include <functional>
#include <string_view>

#include "base/error.h"
#include "checkpoint/io/reader.h"

/// Errors for damaged files. A common cause is an unfinished download: downloaders reserve a file's
/// whole size first, so the part that has not arrived reads as zeros.
namespace lowtide {

template <typename... Values>
[[noreturn]] void throw_damaged(const fs::path& path, fmt::format_string<Values...> how,
                                Values&&... values) {
  throw CorruptError(path.string() +
                     " is damaged: " + fmt::format(how, std::forward<Values>(values)...));
}

inline constexpr std::string_view zeros_remark = "it ends in zeros, as an unfinished download does";

/// Throws CorruptError if the file is empty or starts with zeros, and FormatError if it is a known
/// substitute, such as a Git LFS pointer or an error page.
void refuse_placeholder(const fs::path& path, std::string_view first_bytes);

bool ends_in_zeros(const Reader& file, Bytes min_zeros = 16);

/// Calls `parse`. If that throws CorruptError and the file ends in zeros, adds `zeros_remark`.
void with_zeros_remark(const Reader& file, const std::function<void()>& parse);

}  // namespace lowtide
