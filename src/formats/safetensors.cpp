#include "formats/safetensors.h"

#include <algorithm>
#include <array>
#include <nlohmann/json.hpp>
#include <set>

#include "base/text.h"
#include "formats/little_endian.h"
#include "stream/io_buffer.h"

namespace lowtide {
namespace {

using nlohmann::json;

constexpr Bytes length_field_size = 8;
constexpr int deepest_header = 16;

/// Our headers open with this, a version, a colon, and then in hexadecimal the checksum of the rest
/// of the header and that of each tensor.
constexpr std::string_view opening = R"({"__metadata__":{"lowtide.crc32":")";
constexpr std::string_view checksum_key = "lowtide.crc32";
constexpr char checksum_version = '1';
constexpr std::size_t crc_digits = 8;
constexpr std::size_t header_crc_at = opening.size() + 2;
constexpr std::size_t tensor_crcs_at = header_crc_at + crc_digits;

/// Blank space that no JSON writer emits. A tool that saves the file again may carry our metadata
/// along, but not this. It is there twice, so that one damaged byte cannot switch the checks off.
constexpr std::string_view seal = "\t\r\t\r";

struct Dtype {
  std::string_view name;
  int bits;
};
constexpr auto dtypes = std::to_array<Dtype>(
    {{"BOOL", 8}, {"F4", 4},          {"F6_E2M3", 6}, {"F6_E3M2", 6}, {"U8", 8},
     {"I8", 8},   {"F8_E5M2", 8},     {"F8_E4M3", 8}, {"F8_E8M0", 8}, {"F8_E4M3FNUZ", 8},
     {"I16", 16}, {"F8_E5M2FNUZ", 8}, {"U16", 16},    {"F16", 16},    {"BF16", 16},
     {"I32", 32}, {"U32", 32},        {"F32", 32},    {"C64", 64},    {"F64", 64},
     {"I64", 64}, {"U64", 64}});

/// 0 for a dtype that the format does not have.
int bits_of(const Entry& tensor) {
  const auto* dtype = std::ranges::find(dtypes, tensor.dtype, &Dtype::name);
  return dtype == dtypes.end() ? 0 : dtype->bits;
}

class SafetensorsFraming final : public Framing {
 public:
  SafetensorsFraming(std::vector<Entry> tensors, Metadata metadata) {
    entries_ = std::move(tensors);
    metadata.erase(std::string(checksum_key));
    metadata.emplace("format", "pt");  // accelerate refuses metadata without it
    text_ = fmt::format(R"({}{}:{}",{})", opening, checksum_version,
                        std::string(crc_digits * (1 + entries_.size()), '0'),
                        json(metadata).dump().substr(1));
    Bytes end = 0;
    for (Entry& tensor : entries_) {
      if (tensor.name == "__metadata__") {
        throw UnsupportedError("'__metadata__' cannot name a tensor: safetensors reserves it");
      }
      tensor.offset = std::exchange(end, end + tensor.size);
      text_ += fmt::format(R"(,{}:{{"dtype":"{}","shape":{},"data_offsets":[{},{}]}})",
                           json(tensor.name).dump(), tensor.dtype, json(tensor.shape).dump(),
                           tensor.offset, end);
    }
    text_ += fmt::format("{0} {0}}}", seal);
    const Bytes data_start = round_up(length_field_size + std::ssize(text_), 64);
    text_.resize(static_cast<std::size_t>(data_start - length_field_size), ' ');
    if (std::ssize(text_) > most_header_bytes) {
      throw UnsupportedError("the names and metadata pass safetensors' limit of 100 MB");
    }
    for (Entry& tensor : entries_) tensor.offset += data_start;
    file_size_ = data_start + end;
  }

  [[nodiscard]] std::string after(std::span<const Crc> done) const override {
    return done.empty() ? final_head({}) : "";
  }

  [[nodiscard]] std::string final_head(std::span<const Crc> crcs) const override {
    std::string head;
    put<std::uint64_t>(head, text_.size());
    head += text_;
    char* const text = head.data() + length_field_size;
    char* digits = text + tensor_crcs_at;
    for (const Crc crc : crcs) digits = fmt::format_to(digits, "{:08x}", crc);
    fmt::format_to(text + header_crc_at, "{:08x}",
                   crc32(std::string_view(text, text_.size()).substr(tensor_crcs_at)));
    return head;
  }

 private:
  std::string text_;
};

std::optional<Crc> crc_at(std::string_view header, std::size_t offset) {
  if (header.size() < offset + crc_digits) return std::nullopt;
  return parse_integer(header.substr(offset, crc_digits), 16);
}

/// Whether the header is as lowtide wrote it. Throws if it once was.
bool check_seal(const fs::path& path, std::string_view header) {
  if (header.rfind(seal) == std::string_view::npos) return false;
  if (!header.starts_with(opening) || header.size() < tensor_crcs_at ||
      header[header_crc_at - 1] != ':' ||
      crc_at(header, header_crc_at) != crc32(header.substr(tensor_crcs_at))) {
    throw_damaged(path, "its header fails its checksum");
  }
  if (header[opening.size()] != checksum_version) {
    throw UnsupportedError(path.string() + " needs a newer lowtide, or its header is damaged");
  }
  return true;
}

Entry read_tensor(const fs::path& path, const std::string& name, const json& fields) {
  const auto size_of = [&](const json& number) {
    if (!number.is_number_unsigned() || number.get<std::uint64_t>() > std::uint64_t{max_bytes}) {
      throw_damaged(path, "tensor '{}' has a size of {}", name, number.dump());
    }
    return number.get<Bytes>();
  };
  Entry tensor{.name = name, .dtype = fields.at("dtype")};
  tensor.offset = size_of(fields.at("data_offsets").at(0));
  tensor.size = size_of(fields.at("data_offsets").at(1)) - tensor.offset;
  Bytes bits = bits_of(tensor);
  if (bits == 0) {
    throw UnsupportedError(
        fmt::format("{}: tensor '{}' has the unknown dtype {}", path.string(), name, tensor.dtype));
  }
  bool overflows = false;
  for (const json& length : fields.at("shape").get_ref<const json::array_t&>()) {
    overflows |= __builtin_mul_overflow(bits, tensor.shape.emplace_back(size_of(length)), &bits);
  }
  if (overflows || bits != 8 * tensor.size) {
    throw_damaged(path, "the shape of tensor '{}' does not match its size", name);
  }
  return tensor;
}

/// Takes each tensor as soon as it is parsed: the whole tree would be ten times the header's size.
std::vector<Entry> read_tensors(const fs::path& path, std::string_view header) {
  std::vector<Entry> tensors;
  std::string name;
  const auto take = [&](int depth, json::parse_event_t event, const json& parsed) {
    using enum json::parse_event_t;
    if (depth > deepest_header) throw_damaged(path, "its header is nested too deeply");
    if (depth != 1 || event == object_start || event == array_start) return true;
    if (event == key) {
      name = parsed;
      return true;
    }
    if (name != "__metadata__" && !parsed.is_discarded()) {
      tensors.push_back(read_tensor(path, name, parsed));
    }
    return false;
  };
  try {
    std::ignore = json::parse(header, take);
  } catch (const json::parse_error& error) {
    throw_damaged(path, "its header is not JSON, near byte {}", error.byte);
  } catch (const json::exception&) {
    throw_damaged(path, "its header lacks the dtype, shape or place of '{}'", name);
  }
  return tensors;
}

/// The tensors must have different names, and fill the data exactly.
void check_layout(const Archive& archive, Bytes data_start) {
  const fs::path& path = archive.file.path();
  std::set<std::string_view> names;
  std::vector<const Entry*> in_order;
  for (const Entry& tensor : archive.entries) {
    if (!names.insert(tensor.name).second) throw_damaged(path, "it lists '{}' twice", tensor.name);
    in_order.push_back(&tensor);
  }
  std::ranges::sort(in_order, {}, [](const Entry* e) { return std::pair(e->offset, e->size); });
  Bytes end = data_start;
  for (const Entry* tensor : in_order) {
    if (tensor->offset != end) throw_damaged(path, "tensor '{}' is out of place", tensor->name);
    end += tensor->size;
    if (end > archive.file.size()) throw_damaged(path, "it is cut short in '{}'", tensor->name);
  }
  if (end != archive.file.size()) {
    throw_damaged(path, "{} bytes follow its last tensor", archive.file.size() - end);
  }
}

}  // namespace

void sort_for_safetensors(std::span<Entry> tensors) {
  std::multimap<int, Entry, std::greater<>> by_width;  // equals keep their order
  for (Entry& tensor : tensors) {
    const int bits = bits_of(tensor);
    by_width.emplace(bits, std::move(tensor));
  }
  auto place = tensors.begin();
  for (auto& [bits, tensor] : by_width) *place++ = std::move(tensor);
}

std::unique_ptr<Framing> frame_safetensors(std::vector<Entry> tensors, Metadata metadata) {
  return std::make_unique<SafetensorsFraming>(std::move(tensors), std::move(metadata));
}

bool looks_like_safetensors(std::string_view head) {
  // A length below 4 GiB ends in four zeros. Three will do, to tell damage from another format.
  return std::ssize(head) > length_field_size && head[length_field_size] == '{' &&
         std::ranges::count(head.substr(4, 4), '\0') >= 3;
}

void read_safetensors_header(Archive& archive) {
  const InputFile& file = archive.file;
  const auto length = field_at<std::uint64_t>(file.text(0, length_field_size), 0);
  if (std::cmp_greater(length, most_header_bytes)) {
    throw_damaged(file.path(), "its header claims {} bytes; the limit is 100 MB", length);
  }
  const Bytes data_start = length_field_size + static_cast<Bytes>(length);
  if (data_start > file.size()) throw_damaged(file.path(), "it is cut short in its header");
  const std::string header = file.text(length_field_size, data_start - length_field_size);

  const bool is_sealed = check_seal(file.path(), header);
  archive.entries = read_tensors(file.path(), header);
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
