#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "checkpoint/formats/archive.h"
#include "checkpoint/formats/shard_index.h"
#include "platform/folder.h"

/// Recognises, finds and opens saved files. Opening throws any kind of Error.
namespace lowtide {

// A checkpoint is recognised by its file name, and by the root folder inside its zip file, which
// also gives the format's version.
inline constexpr std::string_view step_prefix = "step-";
inline constexpr std::string_view parts_suffix = ".parts";

inline constexpr std::string_view checkpoint_root_prefix = "lowtide-checkpoint-";
inline constexpr std::string_view single_file_root = "lowtide-checkpoint-1";
inline constexpr std::string_view head_root = "lowtide-checkpoint-2";  // see parts.h

inline bool is_known_root(std::string_view root) {
  return root == single_file_root || root == head_root;
}

/// `stem` with ".pt", or with that suffix in other capitals if only such a file exists.
inline fs::path with_checkpoint_suffix(const fs::path& stem) {
  for (const char* suffix : {".pt", ".PT", ".Pt", ".pT"}) {
    const fs::path path = fs::path(stem).concat(suffix);
    std::error_code error;
    status_of(path, Symlinks::no_follow, error);
    if (!error) return path;
  }
  return fs::path(stem).concat(".pt");
}

/// The head file that a parts folder is named after. Nothing if the name is not a parts folder's.
inline std::optional<fs::path> head_of_parts(const fs::path& folder) {
  const std::string name = folder.filename().string();
  if (!name.starts_with(step_prefix) || !name.ends_with(parts_suffix)) return std::nullopt;
  return with_checkpoint_suffix(folder.parent_path() / name.substr(0, name.find('.')));
}

/// Detects the file's format from its first bytes, and reads its header.
Archive open_archive(const fs::path& path, OpenFor purpose = OpenFor::loading);

/// As `open_archive`, but throws UnsupportedError for a checkpoint of a later format.
Archive open_unless_newer(const fs::path& path, OpenFor purpose);

/// Opens a file, the shards of an index, or the weights in a model's folder.
std::vector<Archive> open_saved(const fs::path& path);

/// Opens one of an index's shards, which must hold the tensors that the index lists for it.
Archive open_shard(const fs::path& index_path, const ShardIndex& index, const std::string& shard,
                   OpenFor purpose);

}  // namespace lowtide
