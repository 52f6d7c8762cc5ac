#pragma once

#include <string_view>

#include "checkpoint/formats/archive.h"

/// How a checkpoint is told from other files: by its name, and by its zip file's top folder, which
/// also gives its format.
namespace lowtide {

inline constexpr std::string_view step_prefix = "step-";

inline constexpr std::string_view checkpoint_mark = "lowtide-checkpoint-";
inline constexpr std::string_view single_root = "lowtide-checkpoint-1";
inline constexpr std::string_view head_root = "lowtide-checkpoint-2";

/// `stem` with ".pt", in capitals if only that exists.
fs::path with_checkpoint_suffix(const fs::path& stem);

inline bool is_known_root(std::string_view root) {
  return root == single_root || root == head_root;
}

/// As `open_archive`, but throws UnsupportedError for a checkpoint of a later format.
Archive open_unless_newer(const fs::path& path, Scrutiny scrutiny);

}  // namespace lowtide
