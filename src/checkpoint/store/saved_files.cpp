#include "checkpoint/store/saved_files.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <array>

#include "base/text.h"
#include "checkpoint/formats/limits.h"
#include "checkpoint/store/checkpoint_mark.h"
#include "checkpoint/store/shard_set.h"
#include "platform/folder.h"

namespace lowtide {
namespace {

/// In the order in which transformers and diffusers look for them.
constexpr auto usual_weight_names = std::to_array<std::string_view>({
    "model.safetensors",
    "model.safetensors.index.json",
    "diffusion_pytorch_model.safetensors.index.json",
    "diffusion_pytorch_model.safetensors",
    "pytorch_model.bin",
    "pytorch_model.bin.index.json",
    "diffusion_pytorch_model.bin",
});

fs::path weights_in(const fs::path& folder) {
  const std::vector<std::string> names = names_in(folder);
  const auto* usual = std::ranges::find_first_of(usual_weight_names, names, {}, {}, lower_case);
  if (usual != usual_weight_names.end()) {
    if (std::ranges::count(names, *usual) > 0) return folder / *usual;
    return folder / *std::ranges::find(names, *usual, lower_case);
  }

  std::vector<std::string> indexes;
  std::vector<std::string> files;
  for (const std::string& name : names) {
    if (name.starts_with('.')) continue;
    if (is_shard_index(name)) indexes.push_back(name);
    if (lower_case(name).ends_with(".safetensors")) files.push_back(name);
  }
  const auto& found = indexes.empty() ? files : indexes;
  if (indexes.empty() && !files.empty() && std::ranges::all_of(files, is_one_of_several)) {
    throw FormatError(fmt::format("{} holds shards such as {}, but their index is missing",
                                  folder.string(), files.front()));
  }
  if (found.size() == 1) return folder / found.front();
  if (found.empty()) {
    throw FormatError(folder.string() + " holds no safetensors file or shard index; name a file");
  }
  throw FormatError(fmt::format("{} holds several sets of weights; name one of {}", folder.string(),
                                fmt::join(found, ", ")));
}

std::vector<Archive> open_shards(const fs::path& path) {
  const ShardIndex index(path);
  const std::set<std::string> shards = index.shards();
  std::vector<Archive> archives;
  std::size_t entries = 0;
  try {
    for (const std::string& shard : shards) {
      archives.push_back(open_shard(path, index, shard, Scrutiny::loading));
      entries += archives.back().entries.size();
      limits::entries.check(path.native(), entries);
    }
  } catch (const SystemError& error) {
    if (error.code() != EMFILE) throw;
    throw SystemError(fmt::format("cannot open the {} shards of {} at once (raise `ulimit -n`)",
                                  shards.size(), path.string()),
                      EMFILE);
  }
  return archives;
}

}  // namespace

std::vector<Archive> open_saved(const fs::path& path) {
  const fs::path file = is_folder(path) ? weights_in(path) : path;
  if (is_shard_index(file)) return open_shards(file);
  std::vector<Archive> archives;
  archives.push_back(open_unless_newer(file, Scrutiny::loading));
  return archives;
}

Archive open_shard(const fs::path& index_path, const ShardIndex& index, const std::string& shard,
                   Scrutiny scrutiny) {
  const fs::path path = folder_of(home_of_index(index_path)) / shard;
  if (std::error_code error; !fs::exists(path, error) && !error) {
    throw_damaged(index_path, "its shard {} is missing{}", shard,
                  fs::is_symlink(path, error) ? ": only a link to it is left" : "");
  }
  Archive archive = open_unless_newer(path, scrutiny);
  if (archive.container != Container::safetensors) return archive;

  std::erase_if(archive.entries,
                [&](const Entry& tensor) { return index.lists_elsewhere(tensor.name, shard); });
  std::vector<std::string_view> present;
  present.reserve(archive.entries.size());
  for (const Entry& tensor : archive.entries) present.emplace_back(tensor.name);
  std::ranges::sort(present);
  for (const std::string_view tensor : index.tensors_in(shard)) {
    if (!std::ranges::binary_search(present, tensor)) {
      throw_damaged(index_path, "its shard {} lacks tensor '{}'", shard, tensor);
    }
  }
  return archive;
}

}  // namespace lowtide
