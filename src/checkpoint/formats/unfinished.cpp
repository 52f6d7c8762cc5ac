#include "checkpoint/formats/unfinished.h"

#include "checkpoint/formats/archive.h"
#include "platform/file_sniffing.h"

namespace lowtide {

void refuse_placeholder(const fs::path& path, std::string_view head) {
  if (head.empty()) throw_damaged(path, "it is empty");
  if (is_all_zeros(head)) {
    throw_damaged(path, "it starts with zeros, as an unfinished download or write does");
  }
  if (const auto what = name_impostor(head)) throw FormatError(path.string() + " is " + *what);
}

bool ends_in_zeros(const InputFile& file, Bytes at_least) {
  return file.size() >= at_least && is_all_zeros(file.text(file.size() - at_least, at_least));
}

void noting_zeros(const InputFile& file, const std::function<void()>& read) {
  try {
    read();
  } catch (const CorruptError& error) {
    if (!ends_in_zeros(file)) throw;
    throw CorruptError(fmt::format("{}; {}", error.what(), zeros_remark));
  }
}

}  // namespace lowtide
