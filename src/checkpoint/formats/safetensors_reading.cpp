#include <algorithm>

#include "base/text.h"
#include "checkpoint/formats/json_text.h"
#include "checkpoint/formats/limits.h"
#include "checkpoint/formats/little_endian.h"
#include "checkpoint/formats/safetensors.h"

namespace lowtide::safetensors {
namespace {

constexpr std::size_t shortest_description = 50;  // of a tensor in a header

std::optional<Crc> crc_at(std::string_view header, std::size_t offset) {
  if (header.size() < offset + crc_digits) return std::nullopt;
  return parse_integer(header.substr(offset, crc_digits), 16);
}

/// Whether the header is as lowtide wrote it. Throws if it once was.
bool check_seal(const fs::path& path, std::string_view header) {
  if (header.find(seal) == std::string_view::npos) return false;
  const auto rest = header.starts_with(opening) ? header.substr(opening.size()) : "";
  const auto version = parse_integer(rest.substr(0, rest.find(':')));
  // Of a later scheme, nothing but the version can be relied on.
  if (version > checksum_version) {
    throw UnsupportedError(path.string() + " needs a newer lowtide, or its header is damaged");
  }
  if (version != checksum_version || header.size() < tensor_crcs_at ||
      crc_at(header, header_crc_at) != crc32(header.substr(tensor_crcs_at))) {
    throw_damaged(path, "its header fails its checksum");
  }
  return true;
}

/// Collects the tensors from the items of a header.
class TensorReader {
 public:
  TensorReader(const fs::path& path, std::vector<Entry>& tensors)
      : path_(path), tensors_(tensors) {}

  void take(const JsonItem& item) {
    if (item.keys.empty() || item.keys[0] == metadata_key) return;
    if (item.keys.size() > 1) {
      take_field(item);
    } else if (item.kind == JsonItem::Kind::end) {
      finish_tensor();
    } else {
      limits::entries.check(path_.native(), tensors_.size() + 1);
      tensors_.push_back({item.keys[0]});
      has_shape_ = false;
      ends_.clear();
      require(item.kind == JsonItem::Kind::object);
    }
  }

 private:
  void take_field(const JsonItem& item) {
    Entry& tensor = tensors_.back();
    const std::string_view field = item.keys[1];
    if (field == "dtype") {
      require(item.kind == JsonItem::Kind::text);
      tensor.dtype = item.text.substr(0, 32);  // enough for a message
      return;
    }
    const bool is_shape = field == "shape";
    if ((!is_shape && field != "data_offsets") || item.kind == JsonItem::Kind::end) return;
    std::vector<Bytes>& numbers = is_shape ? tensor.shape : ends_;
    if (item.keys.size() == 2) {
      require(item.kind == JsonItem::Kind::array);
      numbers.clear();
      has_shape_ |= is_shape;
      return;
    }
    numbers.push_back(size_in(item));
    limits::dimensions.check(path_.native(), tensor.shape.size());
    require(ends_.size() <= 2);
  }

  [[nodiscard]] Bytes size_in(const JsonItem& item) const {
    const bool is_count = item.kind == JsonItem::Kind::count;
    if (is_count && std::cmp_less_equal(item.count, max_bytes))
      return static_cast<Bytes>(item.count);
    require(is_count || (item.kind == JsonItem::Kind::other && !item.text.empty()));
    throw_damaged(path_, "tensor '{}' has a size of {}", tensors_.back().name,
                  is_count ? std::to_string(item.count) : std::string(item.text));
  }

  void finish_tensor() {
    Entry& tensor = tensors_.back();
    require(!tensor.dtype.empty() && has_shape_ && ends_.size() == 2);
    tensor.offset = ends_[0];
    tensor.size = ends_[1] - ends_[0];
    if (bits_of(tensor.dtype) == 0) {
      throw UnsupportedError(fmt::format("{}: tensor '{}' has the unknown dtype {}", path_.string(),
                                         tensor.name, tensor.dtype));
    }
    if (!shape_fits(tensor)) {
      throw_damaged(path_, "the shape of tensor '{}' does not match its size", tensor.name);
    }
  }

  void require(bool holds) const {
    if (holds) return;
    throw_damaged(path_, "its header lacks the dtype, shape or place of '{}'",
                  tensors_.back().name);
  }

  const fs::path& path_;
  std::vector<Entry>& tensors_;
  bool has_shape_ = false;  // these two are of the last tensor
  std::vector<Bytes> ends_;
};

std::string header_of(const InputFile& file) {
  const auto length = field_at<std::uint64_t>(file.text(0, length_field_size), 0);
  if (std::cmp_greater(length, file.size() - length_field_size)) {
    throw_damaged(file.path(), "it is cut short in its header, which claims {} bytes", length);
  }
  limits::header.check(file.path().native(), length);
  return file.text(length_field_size, static_cast<Bytes>(length));
}

/// The tensors must have different names, and fill the data exactly.
void check_layout(const Archive& archive, Bytes data_start) {
  const fs::path& path = archive.file.path();
  std::vector<const Entry*> tensors;
  tensors.reserve(archive.entries.size());
  for (const Entry& tensor : archive.entries) tensors.push_back(&tensor);

  std::ranges::sort(tensors, {}, &Entry::name);
  if (const auto twin = std::ranges::adjacent_find(tensors, {}, &Entry::name);
      twin != tensors.end()) {
    throw_damaged(path, "it lists '{}' twice", (*twin)->name);
  }
  std::ranges::sort(tensors, {}, [](const Entry* e) { return std::pair(e->offset, e->size); });
  Bytes end = data_start;
  for (const Entry* tensor : tensors) {
    if (tensor->offset != end) throw_damaged(path, "tensor '{}' is out of place", tensor->name);
    end += tensor->size;
    if (end > archive.file.size()) {
      throw_damaged(path, "it is cut short in '{}', at {} of {} bytes", tensor->name,
                    archive.file.size(), tensors.back()->offset + tensors.back()->size);
    }
  }
  if (end != archive.file.size()) {
    throw_damaged(path, "{} bytes follow its last tensor", archive.file.size() - end);
  }
}

}  // namespace
}  // namespace lowtide::safetensors

namespace lowtide {

bool looks_like_safetensors(std::string_view head) {
  // A length below 4 GiB ends in four zeros. Three will do, to tell damage from another format.
  return std::ssize(head) > safetensors::length_field_size &&
         head[safetensors::length_field_size] == '{' &&
         std::ranges::count(head.substr(4, 4), '\0') >= 3;
}

void read_safetensors_header(Archive& archive) {
  using namespace safetensors;
  const fs::path& path = archive.file.path();
  const std::string header = header_of(archive.file);
  const bool is_sealed = check_seal(path, header);

  archive.entries.reserve(header.size() / shortest_description);  // what is not used costs nothing
  TensorReader reader(path, archive.entries);
  walk_json(path, "its header", header, [&](const JsonItem& item) { reader.take(item); });

  const Bytes data_start = length_field_size + std::ssize(header);
  std::size_t digits = tensor_crcs_at;
  for (Entry& tensor : archive.entries) {
    tensor.offset += data_start;
    if (is_sealed) tensor.crc = crc_at(header, std::exchange(digits, digits + crc_digits));
  }
  check_layout(archive, data_start);
  if (!is_sealed) {
    const bool was_ours = header.find(checksum_key) != std::string::npos;
    archive.why_unchecked = was_ours ? "another tool has saved it again" : "another tool wrote it";
  }
}

}  // namespace lowtide
