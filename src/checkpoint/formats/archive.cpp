#include "checkpoint/formats/archive.h"

#include "base/text.h"
#include "checkpoint/formats/safetensors.h"
#include "checkpoint/formats/unfinished.h"
#include "checkpoint/formats/zip.h"
#include "platform/file_sniffing.h"

namespace lowtide {
namespace {

constexpr Bytes sniffed_size = 128;
constexpr std::string_view legacy_start =
    "\x80\x02\x8a\x0a\x6c\xfc\x9c\x46\xf9\x20\x6a\xa8\x50\x19";
constexpr std::string_view legacy_magic = legacy_start.substr(2);  // after the pickle's protocol

/// Whether the file stops before its format could be told.
bool is_stub(const fs::path& path, std::string_view head) {
  const std::string_view written = head.substr(0, head.find_last_not_of('\0') + 1);
  if (written.empty()) return false;
  const bool is_safetensors = lower_case(path.extension().string()) == ".safetensors";
  return zip::local_signature.starts_with(written) || legacy_start.starts_with(written) ||
         (is_safetensors && written.size() <= 4);  // the header's length
}

[[noreturn]] void refuse(const InputFile& file, std::string_view head) {
  const fs::path& path = file.path();
  const auto has = [&](std::string_view text) { return head.find(text) != std::string_view::npos; };
  if (is_stub(path, head)) noting_zeros(file, [&] { throw_damaged(path, "it is cut short"); });
  if (has("__metadata__") || has("/data.pkl")) throw_damaged(path, "its first bytes are wrong");
  refuse_placeholder(path, head);
  const std::string text = excerpt_of(head);
  throw FormatError(fmt::format("{} is neither a safetensors nor a torch.save file{}{}",
                                path.string(), text.empty() ? "" : ", but text: ", text));
}

}  // namespace

Archive open_archive(const fs::path& path, Scrutiny scrutiny) {
  Archive archive{InputFile(path)};
  const std::string head = archive.file.text(0, std::min(sniffed_size, archive.file.size()));
  if (looks_like_safetensors(head)) {
    noting_zeros(archive.file, [&] { read_safetensors_header(archive); });
  } else if (looks_like_zip(head)) {
    archive.container = Container::zip;
    noting_zeros(archive.file, [&] { read_zip_directory(archive, scrutiny); });
  } else if (head.find(legacy_magic) != std::string::npos) {
    archive.container = Container::legacy;
    archive.why_unchecked = "torch.save's old format has none";
  } else {
    refuse(archive.file, head);
  }
  return archive;
}

}  // namespace lowtide
