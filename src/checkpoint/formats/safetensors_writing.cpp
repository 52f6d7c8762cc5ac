#include <fmt/ranges.h>

#include <algorithm>
#include <iterator>

#include "checkpoint/formats/json_text.h"
#include "checkpoint/formats/limits.h"
#include "checkpoint/formats/little_endian.h"
#include "checkpoint/formats/safetensors.h"
#include "checkpoint/io/io_buffer.h"

namespace lowtide::safetensors {
namespace {

void check_storable(const Entry& tensor) {
  limits::name.check(being_saved, tensor.name.size());
  limits::dimensions.check(being_saved, tensor.shape.size());
  if (tensor.name == metadata_key) {
    throw UnsupportedError("'__metadata__' cannot name a tensor: safetensors reserves it");
  }
  if (!shape_fits(tensor)) {
    throw UnsupportedError(fmt::format("the shape of '{}' is too large to store", tensor.name));
  }
}

class HeaderFraming final : public Framing {
 public:
  HeaderFraming(std::vector<Entry> tensors, Metadata metadata) {
    entries_ = std::move(tensors);
    limits::entries.check(being_saved, entries_.size());
    put_metadata(std::move(metadata));
    Bytes end = 0;
    for (Entry& tensor : entries_) {
      check_storable(tensor);
      tensor.offset = std::exchange(end, end + tensor.size);
      fmt::format_to(
          std::back_inserter(head_), R"(,{}:{{"dtype":"{}","shape":[{}],"data_offsets":[{},{}]}})",
          json_string(tensor.name), tensor.dtype, fmt::join(tensor.shape, ","), tensor.offset, end);
    }
    head_ += fmt::format("{0} {0}}}", seal);
    const Bytes data_start = round_up(std::ssize(head_), 64);
    limits::header.check(being_saved, data_start - length_field_size);
    head_.resize(static_cast<std::size_t>(data_start), ' ');
    std::string length;
    put<std::uint64_t>(length, data_start - length_field_size);
    head_.replace(0, length.size(), length);
    for (Entry& tensor : entries_) tensor.offset += data_start;
    file_size_ = data_start + end;
  }

  void write_after(std::span<const Crc> done, const Sink& sink) const override {
    if (done.empty()) sink(head_);
  }

  std::string_view final_head(std::span<const Crc> crcs) override {
    char* const header = head_.data() + length_field_size;
    char* digits = header + tensor_crcs_at;
    for (const Crc crc : crcs) digits = fmt::format_to(digits, "{:08x}", crc);
    fmt::format_to(header + header_crc_at, "{:08x}",
                   crc32(std::string_view(head_).substr(length_field_size + tensor_crcs_at)));
    return head_;
  }

 private:
  void put_metadata(Metadata metadata) {
    metadata.erase(std::string(checksum_key));
    metadata.emplace("format", "pt");  // accelerate refuses metadata without it
    head_ += fmt::format("{}{}:", opening, checksum_version);
    head_.append(crc_digits * (1 + entries_.size()), '0') += '"';
    for (const auto& [name, text] : metadata) {
      limits::name.check(being_saved, name.size());
      head_.append(",").append(json_string(name)).append(":").append(json_string(text));
    }
    head_ += '}';
  }

  std::string head_ = std::string(length_field_size, '\0');
};

}  // namespace
}  // namespace lowtide::safetensors

namespace lowtide {

void sort_for_safetensors(std::span<Entry> tensors) {
  // Until the file is framed, the offsets serve as ranks, in which equals keep their order.
  Bytes place = 0;
  for (Entry& tensor : tensors) {
    tensor.offset = place++ - (safetensors::bits_of(tensor.dtype) * std::ssize(tensors));
  }
  std::ranges::sort(tensors, {}, &Entry::offset);
}

std::unique_ptr<Framing> frame_safetensors(std::vector<Entry> tensors, Metadata metadata) {
  return std::make_unique<safetensors::HeaderFraming>(std::move(tensors), std::move(metadata));
}

}  // namespace lowtide
