#pragma once

#include <optional>
#include <string>
#include <string_view>

/// Recognises what a failed download, clone or copy leaves in place of the expected file.
namespace lowtide {

/// Describes a file that starts with `head`, if it is a common accident such as a Git LFS pointer
/// or an error page. The words follow "<path> is ", and include the remedy where there is one.
std::optional<std::string> describe_wrong_file(std::string_view head);

/// The start of `head` on one line, or an empty string if it is not text.
std::string excerpt_of(std::string_view head);

bool is_all_zeros(std::string_view bytes);

}  // namespace lowtide
