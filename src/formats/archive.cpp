#include "formats/archive.h"

#include "base/text.h"
#include "formats/safetensors.h"
#include "formats/zip.h"

namespace lowtide {
namespace {

constexpr Bytes sniffed_size = 128;
constexpr std::string_view legacy_magic = "\x8a\x0a\x6c\xfc\x9c\x46\xf9\x20\x6a\xa8\x50\x19";

/// Says what a file is instead, if it is one of the usual accidents.
[[noreturn]] void refuse(const fs::path& path, std::string_view head) {
  const auto has = [&](std::string_view text) { return head.find(text) != std::string_view::npos; };
  if (head.empty()) throw_damaged(path, "it is empty");
  if (head.find_first_not_of('\0') == std::string_view::npos) {
    throw_damaged(path, "it starts with zeros, as if its writing was cut off");
  }
  if (has("__metadata__") || has("/data.pkl")) throw_damaged(path, "its first bytes are wrong");
  std::string_view what = "neither a safetensors nor a torch.save file";
  if (head.starts_with("version https://git-lfs")) what = "a Git LFS pointer; run `git lfs pull`";
  if (trim(head).starts_with('<')) what = "a web page, probably from a download that failed";
  throw FormatError(fmt::format("{} is {}", path.string(), what));
}

}  // namespace

Archive open_archive(const fs::path& path, Scrutiny scrutiny) {
  Archive archive{InputFile(path)};
  const std::string head = archive.file.text(0, std::min(sniffed_size, archive.file.size()));
  if (looks_like_safetensors(head)) {
    read_safetensors_header(archive);
  } else if (looks_like_zip(head)) {
    archive.container = Container::zip;
    read_zip_directory(archive, scrutiny);
  } else if (head.find(legacy_magic) != std::string::npos) {
    archive.container = Container::legacy;
    archive.why_unchecked = "torch.save's old format has none";
  } else {
    refuse(path, head);
  }
  return archive;
}

}  // namespace lowtide
