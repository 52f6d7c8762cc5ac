#include "monitor/supervise/source_quoter.h"

#include "base/json.h"
#include "base/text.h"
#include "monitor/recording/secrets.h"
#include "monitor/recording/source_masker.h"
#include "platform/file.h"

namespace lowtide {
namespace {

constexpr Bytes max_source_bytes = 4 * MiB;  // of all files together

std::optional<std::int64_t> line_number_in(std::string_view location) {
  const std::string_view marker = location.starts_with(cell_prefix) ? "]:" : ".py:";
  const auto at = location.rfind(marker);
  if (at == std::string_view::npos) return std::nullopt;
  return parse_integer(location.substr(at + marker.size()));
}

}  // namespace

std::vector<std::string> locations_in(std::string_view json) {
  std::vector<std::string> locations;
  if (json.find(".py:") == std::string_view::npos &&
      json.find(cell_prefix) == std::string_view::npos) {
    return locations;
  }
  parse_json(json, [&](const JsonItem& item) {
    if (item.kind == JsonItem::Kind::text && line_number_in(item.text)) {
      locations.emplace_back(item.text);
    }
  });
  return locations;
}

std::optional<SourceLine> SourceQuoter::quote(const std::string& location, Time process_start) {
  const auto number = line_number_in(location);
  if (!number || seen_.size() >= max_source_lines || !seen_.insert(location).second) {
    return std::nullopt;
  }
  auto text =
      quote_line(source_of(location.substr(0, location.rfind(':')), process_start), *number);
  if (!text) return std::nullopt;
  return SourceLine{.location = mask_path(location), .text = std::move(*text)};
}

void SourceQuoter::add(Cell cell) {
  source_bytes_ += std::ssize(cell.name) + std::ssize(cell.source);
  if (source_bytes_ <= max_source_bytes) sources_[cell.name] = std::move(cell.source);
}

const std::string& SourceQuoter::source_of(const std::string& file, Time process_start) {
  const auto [entry, is_new] = sources_.try_emplace(file);
  std::string& source = entry->second;
  if (!is_new) return source;
  const File opened(file, OpenMode::read);
  std::error_code error;
  const FileStatus status = opened ? opened.status(error) : FileStatus{};
  if (status.type == fs::file_type::regular && status.modified <= process_start &&
      status.size <= max_source_bytes - source_bytes_) {
    source = read_file(file).value_or("");
    source_bytes_ += std::ssize(source);
  }
  return source;
}

}  // namespace lowtide
