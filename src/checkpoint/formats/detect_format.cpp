#include "checkpoint/formats/detect_format.h"

#include "base/file_sniffing.h"
#include "base/text.h"
#include "checkpoint/formats/damage.h"
#include "checkpoint/formats/safetensors.h"
#include "checkpoint/formats/zip.h"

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

}  // namespace

Archive read_archive(std::unique_ptr<const Reader> file, OpenFor purpose) {
  Archive archive{std::move(file)};
  const std::string first_bytes =
      archive.file->read(0, std::min(sniffed_size, archive.file->size()));
  if (looks_like_safetensors(first_bytes)) {
    with_zeros_remark(*archive.file, [&] { read_safetensors_header(archive); });
  } else if (looks_like_zip(first_bytes)) {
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

}  // namespace lowtide
