#include "checkpoint/formats/damage.h"

#include "base/file_sniffing.h"

namespace lowtide {

void refuse_placeholder(const fs::path& path, std::string_view first_bytes) {
  if (first_bytes.empty()) throw_damaged(path, "it is empty");
  if (is_all_zeros(first_bytes)) {
    throw_damaged(path, "it starts with zeros, as an unfinished download or write does");
  }
  if (const auto what = describe_wrong_file(first_bytes))
    throw FormatError(path.string() + " is " + *what);
}

bool ends_in_zeros(const Reader& file, Bytes min_zeros) {
  return file.size() >= min_zeros && is_all_zeros(file.read(file.size() - min_zeros, min_zeros));
}

void with_zeros_remark(const Reader& file, const std::function<void()>& parse) {
  try {
    parse();
  } catch (const CorruptError& error) {
    if (!ends_in_zeros(file)) throw;
    throw CorruptError(fmt::format("{}; {}", error.what(), zeros_remark));
  }
}

}  // namespace lowtide
