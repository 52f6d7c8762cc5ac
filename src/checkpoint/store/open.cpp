#include "checkpoint/store/open.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <regex>

#include "base/file_sniffing.h"
#include "base/text.h"
#include "checkpoint/formats/damage.h"
#include "checkpoint/formats/limits.h"
#include "checkpoint/formats/safetensors.h"
#include "checkpoint/formats/zip.h"
#include "checkpoint/io/file_io.h"
#include "checkpoint/store/commit/journal.h"
#include "checkpoint/store/commit/link_switch.h"
#include "checkpoint/store/commit/staged_file.h"
#include "platform/folder.h"

namespace lowtide {
namespace {

constexpr Bytes sniffed_size = 128;
constexpr std::string_view legacy_start =
    "\x80\x02\x8a\x0a\x6c\xfc\x9c\x46\xf9\x20\x6a\xa8\x50\x19";
constexpr std::string_view legacy_magic = legacy_start.substr(2);  // after the pickle's protocol

/// Whether the file was cut off so early that its format cannot be detected.
bool ends_within_signature(const fs::path& path, std::string_view first_bytes) {
  const std::string_view written = first_bytes.substr(0, first_bytes.find_last_not_of('\0') + 1);
  if (written.empty()) return false;
  const bool is_safetensors = lower_case(path.extension().string()) == ".safetensors";
  return zip::local_signature.starts_with(written) || legacy_start.starts_with(written) ||
         (is_safetensors && written.size() <= 4);  // the header's length
}

[[noreturn]] void throw_unknown_format(const Reader& file, std::string_view first_bytes) {
  const fs::path& path = file.path();
  const auto has = [&](std::string_view text) {
    return first_bytes.find(text) != std::string_view::npos;
  };
  if (ends_within_signature(path, first_bytes))
    with_zeros_remark(file, [&] { throw_damaged(path, "it is cut short"); });
  if (has("__metadata__") || has("/data.pkl")) throw_damaged(path, "its first bytes are wrong");
  refuse_placeholder(path, first_bytes);
  const std::string text = excerpt_of(first_bytes);
  throw FormatError(fmt::format("{} is neither a safetensors nor a torch.save file{}{}",
                                path.string(), text.empty() ? "" : ", but text: ", text));
}

/// In the order in which transformers and diffusers look for them.
constexpr auto usual_weight_names = std::to_array<std::string_view>({
    "model.safetensors",
    "model.safetensors.index.json",
    "diffusion_pytorch_model.safetensors.index.json",
    "diffusion_pytorch_model.safetensors",
    "pytorch_model.bin",
    "pytorch_model.bin.index.json",
    "diffusion_pytorch_model.bin",
    "adapter_model.safetensors",
    "adapter_model.bin",
});

bool is_newer_root(std::string_view root) {
  return root.starts_with(checkpoint_root_prefix) && !is_known_root(root);
}

bool is_one_of_several_shards(const std::string& name) {
  static const std::regex numbers(R"(-\d{5,9}-of-(?!\d0001\.)\d{5,9}\.)");
  return std::regex_search(name, numbers);
}

fs::path weights_in(const fs::path& folder) {
  std::vector<std::string> names = committed_names_in(folder);
  std::erase_if(names, [&](const auto& name) { return is_unused_switch_link(folder / name); });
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
  if (indexes.empty() && !files.empty() && std::ranges::all_of(files, is_one_of_several_shards)) {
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

/// The path of the index that has the shards beside it. Links are followed as long as they lead to
/// an index by name: those in the Hugging Face cache lead to blobs, with no shards beside them.
fs::path resolve_index_links(const fs::path& path) {
  const fs::path target = follow_links(path);
  fs::path index = path;
  for (fs::path link = path; link != target && !is_switch_link(link);) {
    const fs::path text = link_text(link);
    if (text.empty()) break;
    link = link.parent_path() / text;
    if (is_shard_index(link)) index = link;
  }
  return index;
}

std::vector<Archive> open_shards(const fs::path& path) {
  const ShardIndex index{FileReader(path)};
  const std::set<std::string> shards = index.shards();
  std::vector<Archive> archives;
  std::size_t entries = 0;
  try {
    for (const std::string& shard : shards) {
      archives.push_back(open_shard(path, index, shard, OpenFor::loading));
      entries += archives.back().entries.size();
      limits::entries.check(path, entries);
    }
  } catch (const SystemError& error) {
    if (error.code() != std::errc::too_many_files_open) throw;
    throw SystemError(fmt::format("cannot open the {} shards of {} at once (raise `ulimit -n`)",
                                  shards.size(), path.string()),
                      error.code());
  }
  return archives;
}

}  // namespace

Archive open_archive(const fs::path& path, OpenFor purpose) {
  Archive archive{std::make_unique<FileReader>(path)};
  const std::string first_bytes =
      archive.file->read(0, std::min(sniffed_size, archive.file->size()));
  if (looks_like_safetensors(first_bytes)) {
    with_zeros_remark(*archive.file, [&] { read_safetensors_header(archive); });
  } else if (first_bytes.starts_with(zip::local_signature)) {
    archive.container = Container::zip;
    with_zeros_remark(*archive.file, [&] { read_zip_directory(archive, purpose); });
  } else if (first_bytes.find(legacy_magic) != std::string::npos) {
    archive.container = Container::legacy;
    archive.why_no_checksum = "torch.save's old format has none";
  } else {
    throw_unknown_format(*archive.file, first_bytes);
  }
  return archive;
}

Archive open_unless_newer(const fs::path& path, OpenFor purpose) {
  try {
    Archive archive = open_archive(path, purpose);
    if (!is_newer_root(archive.root)) return archive;
    open_archive(path, OpenFor::verifying);  // throws if the root is merely damaged
  } catch (const FormatError&) {
    // A later format need not be a torch file.
    if (!is_newer_root(first_zip_root(FileReader(path)))) throw;
  }
  throw UnsupportedError(path.string() + " needs a newer lowtide");
}

std::vector<Archive> open_saved(const fs::path& path) {
  return open_even_if_unfinished(path, [&](const fs::path& whole) {
    const fs::path file = is_folder(whole) ? weights_in(whole) : whole;
    const auto open = [&](const fs::path& contents) {
      if (is_shard_index(file) || is_shard_index(path)) return open_shards(contents);
      std::vector<Archive> archives;
      archives.push_back(open_unless_newer(contents, OpenFor::loading));
      return archives;
    };
    return file == whole ? open(file) : open_even_if_unfinished(file, open);
  });
}

Archive open_shard(const fs::path& index_path, const ShardIndex& index, const std::string& shard,
                   OpenFor purpose) {
  const fs::path path = folder_of(resolve_index_links(index_path)) / shard;
  std::error_code error;
  status_of(path, Symlinks::follow, error);
  if (is_missing(error) || error == std::errc::not_a_directory) {
    throw_damaged(index_path, "its shard {} is missing{}", shard,
                  link_text(path).empty() ? "" : ": only a link to it is left");
  }
  Archive archive = open_unless_newer(path, purpose);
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
