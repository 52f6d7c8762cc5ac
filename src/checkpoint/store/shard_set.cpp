#include "checkpoint/store/shard_set.h"

#include <algorithm>
#include <regex>

#include "base/text.h"
#include "checkpoint/formats/archive.h"
#include "checkpoint/formats/shard_index.h"
#include "checkpoint/store/staged_file.h"
#include "platform/folder.h"

namespace lowtide {
namespace {

/// Nothing if the index is missing or makes no sense.
std::optional<std::set<std::string>> shards_listed_in(const fs::path& index) {
  try {
    return ShardIndex(index).shards();
  } catch (const SystemError& error) {
    if (error.code() != ENOENT) throw;
    return std::set<std::string>{};
  } catch (const Error&) {
    return std::nullopt;
  }
}

bool has_our_checksums(const fs::path& shard) {
  try {
    const Archive archive = open_archive(shard);
    return archive.container == Container::safetensors && archive.why_unchecked.empty();
  } catch (const Error&) {
    return false;
  }
}

}  // namespace

ShardSet::ShardSet(const fs::path& index) : index_(index) {
  const fs::path home = home_of_index(index);
  folder_ = folder_of(home);
  stem_ = home.filename().string();
  stem_ = stem_.substr(0, lower_case(stem_).rfind(".safetensors.index."));
  shard_stem_ = printable(stem_);
  std::ranges::replace(shard_stem_, '\\', '_');
}

void ShardSet::remove_single_file() const {
  for (const std::string& name : names_in(folder_)) {
    if (!name.starts_with(stem_) || lower_case(name.substr(stem_.size())) != ".safetensors")
      continue;
    remove_file(folder_ / name);
    sync_folder(folder_);
  }
}

std::vector<std::string> ShardSet::free_names(std::size_t count, bool is_alone) const {
  // Even a shard that is lost must not be stood in for.
  const std::set<std::string> live = listed();
  const auto is_in_use = [&](const std::string& name) {
    return live.contains(name) || is_taken(folder_ / name);
  };
  // Downloaders pick shards by the shape of their names, so a first digit tells generations apart.
  constexpr std::size_t generation = 10'000;
  for (std::size_t base = 0;; base += generation) {
    const bool keeps_shape = is_alone && base < 10 * generation;
    const std::string stem = keeps_shape ? shard_stem_ : shard_stem_ + '-' + random_token();
    const std::size_t before = keeps_shape ? base : 0;
    std::vector<std::string> names;
    for (std::size_t n = 1; n <= count; ++n) {
      names.push_back(
          fmt::format("{}-{:05}-of-{:05}.safetensors", stem, before + n, before + count));
    }
    if (std::ranges::none_of(names, is_in_use)) return names;
  }
}

std::set<std::string> ShardSet::listed() const {
  return shards_listed_in(index_).value_or(std::set<std::string>{});
}

std::set<std::string> ShardSet::written_by_us() const {
  std::set<std::string> shards;
  for (const std::string& name : names_in(folder_)) {
    if (is_shard_name(name) && has_our_checksums(folder_ / name)) shards.insert(name);
  }
  return shards;
}

void ShardSet::remove_unlisted(std::set<std::string> shards) const {
  std::erase_if(shards, [&](const std::string& name) { return !is_shard_name(name); });
  for (const std::string& name : names_in(folder_)) {
    if (shards.empty() || !is_shard_index(name)) continue;
    const auto in_use = shards_listed_in(folder_ / name);
    if (!in_use) return;  // a damaged index can be mended, as long as its shards are there
    for (const std::string& shard : *in_use) shards.erase(shard);
  }
  for (const std::string& name : shards) remove_file(folder_ / name);
}

bool ShardSet::is_shard_name(const std::string& name) const {
  static const std::regex rest(R"((-[0-9a-f]{8})?-\d{5,9}-of-\d{5,9}\.safetensors)");
  return name.starts_with(shard_stem_) && std::regex_match(name.substr(shard_stem_.size()), rest);
}

bool is_one_of_several(const std::string& name) {
  static const std::regex numbers(R"(-\d{5,9}-of-(?!\d0001\.)\d{5,9}\.)");
  return std::regex_search(name, numbers);
}

}  // namespace lowtide
