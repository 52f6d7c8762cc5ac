#pragma once

#include <optional>
#include <string_view>

namespace lowtide {

/// What a file that starts with `head` is, if it is one of the usual accidents of fetching,
/// packing or editing. The words follow "<path> is ", and give the remedy where there is one.
std::optional<std::string_view> name_impostor(std::string_view head);

}  // namespace lowtide
