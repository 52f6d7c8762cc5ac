#include "store/saved_files.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <array>

#include "base/folder.h"
#include "base/text.h"
#include "store/part_list.h"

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
  const auto* usual = std::ranges::find_first_of(usual_weight_names, names);
  if (usual != usual_weight_names.end()) return folder / *usual;

  std::vector<std::string> indexes;
  std::vector<std::string> files;
  for (const std::string& name : names) {
    if (name.starts_with('.')) continue;
    if (is_shard_index(name)) indexes.push_back(name);
    if (lower_case(name).ends_with(".safetensors")) files.push_back(name);
  }
  const auto& found = indexes.empty() ? files : indexes;
  if (found.size() == 1) return folder / found.front();
  if (found.empty()) {
    throw FormatError(folder.string() + " holds no safetensors file or shard index; name a file");
  }
  throw FormatError(fmt::format("{} holds several sets of weights; name one of {}", folder.string(),
                                fmt::join(found, ", ")));
}

}  // namespace

std::vector<Archive> open_saved(const fs::path& path) {
  std::error_code error;
  const bool is_folder = fs::is_directory(path, error);
  if (error) throw SystemError("cannot open", path, error.value());
  const fs::path file = is_folder ? weights_in(path) : path;
  std::vector<Archive> archives;
  if (!is_shard_index(file)) {
    const std::string root = archives.emplace_back(open_archive(file)).root;
    // A closer look tells a later format from damage to the mark.
    if (is_newer_checkpoint(root)) refuse_newer_checkpoint(open_archive(file, Scrutiny::verifying));
    return archives;
  }
  const ShardIndex index = ShardIndex::read(file);
  for (const std::string& shard : index.shards()) {
    archives.push_back(open_shard(file, index, shard, Scrutiny::loading));
  }
  return archives;
}

Archive open_shard(const fs::path& index_path, const ShardIndex& index, const std::string& shard,
                   Scrutiny scrutiny) {
  const fs::path path = folder_of(home_of_index(index_path)) / shard;
  if (!is_taken(path)) throw_damaged(index_path, "its shard {} is missing", shard);
  Archive archive = open_archive(path, scrutiny);
  if (archive.container != Container::safetensors) return archive;

  std::erase_if(archive.entries, [&](const Entry& tensor) {
    const auto listed = index.shard_of.find(tensor.name);
    return listed != index.shard_of.end() && listed->second != shard;
  });
  std::set<std::string_view> present;
  for (const Entry& tensor : archive.entries) present.insert(tensor.name);
  for (const auto& [tensor, home] : index.shard_of) {
    if (home == shard && !present.contains(tensor)) {
      throw_damaged(index_path, "its shard {} lacks tensor '{}'", shard, tensor);
    }
  }
  return archive;
}

}  // namespace lowtide
