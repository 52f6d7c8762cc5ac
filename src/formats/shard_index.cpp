#include "formats/shard_index.h"

#include <nlohmann/json.hpp>

#include "base/folder.h"
#include "base/text.h"
#include "formats/archive.h"

namespace lowtide {
namespace {

constexpr int deepest_index = 64;

bool stays_inside(const std::string& shard) {
  const fs::path path = shard;
  return !shard.empty() && shard.find('\0') == std::string::npos && path.is_relative() &&
         ('/' + shard + '/').find("/../") == std::string::npos;
}

}  // namespace

ShardIndex ShardIndex::read(const fs::path& path) {
  using nlohmann::json;
  const InputFile file(path);
  if (file.size() > most_header_bytes) {
    throw FormatError(path.string() + " is past the limit of 100 MB for a shard index");
  }
  const auto limit_depth = [&](int depth, json::parse_event_t, const json&) {
    if (depth > deepest_index) throw_damaged(path, "it is nested too deeply");
    return true;
  };
  ShardIndex index;
  try {
    json::parse(file.text(0, file.size()), limit_depth).at("weight_map").get_to(index.shard_of);
  } catch (const json::parse_error& error) {
    throw_damaged(path, "it is not JSON, near byte {}", error.byte);
  } catch (const json::exception&) {
    throw FormatError(path.string() + " is not a shard index: it has no weight_map of file names");
  }
  for (const std::string& shard : index.shards()) {
    if (!stays_inside(shard)) {
      throw FormatError(fmt::format("{} names '{}', outside its folder", path.string(), shard));
    }
  }
  return index;
}

std::set<std::string> ShardIndex::shards() const {
  std::set<std::string> names;
  for (const auto& [tensor, shard] : shard_of) names.insert(shard);
  return names;
}

std::string ShardIndex::text(Bytes total_size) const {
  const nlohmann::json index = {{"metadata", {{"total_size", total_size}}},
                                {"weight_map", shard_of}};
  return index.dump(2) + '\n';
}

bool is_shard_index(const fs::path& path) {
  const std::string name = lower_case(path.filename().string());
  return name.ends_with(".json") && (name.find(".safetensors.index.") != std::string::npos ||
                                     name.find(".bin.index.") != std::string::npos);
}

fs::path home_of_index(const fs::path& path) {
  const fs::path target = follow_links(path);
  return is_shard_index(target) ? target : path;
}

}  // namespace lowtide
