#pragma once

#include <fmt/format.h>

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "base/error.h"
#include "checkpoint/io/input_file.h"
#include "checkpoint/tensor/crc32.h"

namespace lowtide {

/// A tensor of a safetensors file, or a record of a zip file.
struct Entry {
  std::string name;
  Bytes size = 0;
  std::string dtype;  // safetensors only, and in its terms
  std::vector<std::int64_t> shape;
  Bytes offset = 0;
  std::optional<Crc> crc;
  bool is_compressed = false;
};

enum class Container : std::uint8_t {
  safetensors,
  zip,
  legacy,  // torch.save before 1.6: pickles in a row, which only torch can take apart
};

/// What a file's header says that it holds.
struct Archive {
  InputFile file;
  Container container = Container::safetensors;
  std::vector<Entry> entries;
  std::string root;           // zip only: the folder that its entries are in
  std::string why_unchecked;  // if some entry has no checksum
};

/// Whether to check the parts of a header that loading has no need to read.
enum class Scrutiny : std::uint8_t { loading, verifying };

/// Tells the container by its content. Throws any kind of Error.
Archive open_archive(const fs::path& path, Scrutiny scrutiny = Scrutiny::loading);

template <typename... Values>
[[noreturn]] void throw_damaged(const fs::path& path, fmt::format_string<Values...> how,
                                Values&&... values) {
  throw CorruptError(path.string() +
                     " is damaged: " + fmt::format(how, std::forward<Values>(values)...));
}

}  // namespace lowtide
