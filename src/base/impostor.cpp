#include "base/impostor.h"

#include <array>
#include <utility>

#include "base/text.h"

namespace lowtide {

std::optional<std::string_view> name_impostor(std::string_view head) {
  using namespace std::string_view_literals;
  constexpr auto utf16 = "UTF-16 text; save it as UTF-8"sv;
  constexpr std::array signatures{
      std::pair("version https://git-lfs"sv, "a Git LFS pointer; run `git lfs pull`"sv),
      std::pair("\x1f\x8b\x08"sv, "compressed with gzip; unpack it first"sv),
      std::pair("\x28\xb5\x2f\xfd"sv, "compressed with zstd; unpack it first"sv),
      std::pair("\xfd\x37zXZ"sv, "compressed with xz; unpack it first"sv),
      std::pair("PK\x03\x04"sv, "a zip archive; unpack it first"sv),
      std::pair("\xff\xfe"sv, utf16),
      std::pair("\xfe\xff"sv, utf16),
      std::pair("{\0\"\0"sv, utf16),
      std::pair("\0{\0\""sv, utf16)};
  for (const auto& [signature, name] : signatures) {
    if (head.starts_with(signature)) return name;
  }
  if (trim(head).starts_with('<')) return "a web page, probably from a download that failed";
  return std::nullopt;
}

}  // namespace lowtide
