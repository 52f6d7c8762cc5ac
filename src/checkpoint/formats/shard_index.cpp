#include "checkpoint/formats/shard_index.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <bit>
#include <iterator>

#include "base/text.h"
#include "checkpoint/formats/archive.h"
#include "checkpoint/formats/json_text.h"
#include "checkpoint/formats/limits.h"
#include "checkpoint/formats/little_endian.h"
#include "checkpoint/formats/unfinished.h"
#include "platform/file_sniffing.h"
#include "platform/folder.h"

namespace lowtide {
namespace {

/// PowerShell writes UTF-16. JSON's own escapes stand for the same units.
std::string from_utf16_if_marked(const fs::path& path, std::string bytes) {
  const bool is_swapped = bytes.starts_with("\xfe\xff");
  if (!is_swapped && !bytes.starts_with("\xff\xfe")) return bytes;
  std::string text;
  for (std::size_t at = 2; at + 1 < bytes.size(); at += 2) {
    const auto unit = std::rotl(field_at<std::uint16_t>(bytes, at), is_swapped ? 8 : 0);
    text += unit < 0x80 ? std::string(1, static_cast<char>(unit)) : fmt::format("\\u{:04x}", unit);
    limits::index.check(path.native(), text.size());
  }
  return text;
}

[[noreturn]] void throw_no_index(const fs::path& path, std::string_view why) {
  throw FormatError(fmt::format("{} is not a shard index: {}", path.string(), why));
}

}  // namespace

ShardIndex::ShardIndex(const fs::path& path) {
  const InputFile file(path);
  limits::index.check(path.native(), file.size());
  const std::string text = from_utf16_if_marked(path, file.text(0, file.size()));
  refuse_placeholder(path, text);
  const std::string_view bare = trim(without_byte_order_mark(text));
  if (bare.empty()) throw_damaged(path, "it is empty");
  if (!bare.starts_with('{')) {
    const std::string excerpt = excerpt_of(text);
    throw_no_index(path, excerpt.empty() ? "it is not text" : "it says: " + excerpt);
  }

  bool has_map = false;
  const auto take = [&](const JsonItem& item) {
    using enum JsonItem::Kind;
    if (item.keys.empty() || item.keys[0] != "weight_map" || item.kind == end) return;
    if (item.kind != (item.keys.size() == 1 ? object : JsonItem::Kind::text)) {
      throw_no_index(path, "its weight_map does not give file names");
    }
    has_map = true;
    if (item.keys.size() == 2) add(path, item.keys[1], item.text);
  };
  noting_zeros(file, [&] { walk_json(path, "it", text, take); });
  if (!has_map) throw_no_index(path, "it has no weight_map, and says: " + excerpt_of(text));
}

void ShardIndex::add(const fs::path& path, const std::string& tensor,
                     std::string_view written_shard) {
  auto shard = tensors_in_.find(written_shard);
  if (shard == tensors_in_.end()) {
    limits::name.check(path.native(), written_shard.size());
    const auto name = path_inside(written_shard);
    if (!name) {
      throw FormatError(fmt::format("{} names '{}', outside its folder", path.string(),
                                    printable(written_shard)));
    }
    shard = tensors_in_.try_emplace(*name).first;
    limits::shards.check(path.native(), tensors_in_.size());
  }
  const auto [listed, is_new] = shard_of_.try_emplace(tensor, shard->first);
  if (listed->second != shard->first) throw_damaged(path, "it gives '{}' two shards", tensor);
  if (is_new) shard->second.emplace_back(listed->first);
  limits::entries.check(path.native(), shard_of_.size());
}

std::set<std::string> ShardIndex::shards() const {
  std::set<std::string> names;
  for (const auto& [shard, tensors] : tensors_in_) names.insert(shard);
  return names;
}

bool ShardIndex::lists_elsewhere(const std::string& tensor, std::string_view shard) const {
  const auto listed = shard_of_.find(tensor);
  return listed != shard_of_.end() && listed->second != shard;
}

std::string shard_index_text(WeightMap weight_map, Bytes total_size) {
  std::ranges::sort(weight_map);
  std::string text = fmt::format(
      "{{\n  \"metadata\": {{\n    \"total_size\": {}\n  }},\n  \"weight_map\": {{", total_size);
  std::string_view separator;
  for (const auto& [tensor, shard] : weight_map) {
    fmt::format_to(std::back_inserter(text), "{}\n    {}: {}", std::exchange(separator, ","),
                   json_string(tensor), json_string(shard));
  }
  text += "\n  }\n}\n";
  limits::index.check(being_saved, text.size());
  return text;
}

std::optional<std::string> path_inside(std::string_view written) {
  constexpr std::string_view slashes = "/\\";
  std::vector<std::string_view> steps = split(written, slashes);
  std::erase(steps, ".");
  if (steps.empty() || written.find_first_of(slashes) == 0 || steps.front().ends_with(':') ||
      std::ranges::count(steps, "..") > 0 || written.find('\0') != std::string_view::npos) {
    return std::nullopt;
  }
  return fmt::format("{}", fmt::join(steps, "/"));
}

bool is_shard_index(const fs::path& path) {
  const std::string name = lower_case(path.filename().string());
  return name.ends_with(".json") && (name.find(".safetensors.index.") != std::string::npos ||
                                     name.find(".bin.index.") != std::string::npos);
}

fs::path home_of_index(const fs::path& path) {
  const fs::path target = follow_links(path);
  fs::path home = path;
  std::error_code is_no_link;
  for (fs::path link = path; link != target && !is_no_link;) {
    link = link.parent_path() / fs::read_symlink(link, is_no_link);
    if (is_shard_index(link)) home = link;
  }
  return home;
}

}  // namespace lowtide
