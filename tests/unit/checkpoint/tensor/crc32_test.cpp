#include "checkpoint/tensor/crc32.h"

#include <doctest/doctest.h>

#include <algorithm>

#include "support/native/bytes.h"

namespace lowtide {
namespace {

Crc crc_bit_by_bit(std::span<const std::byte> data) {
  Crc crc = ~0U;
  for (const std::byte byte : data) {
    crc ^= std::to_integer<Crc>(byte);
    for (int bit = 0; bit < 8; ++bit) crc = (crc >> 1U) ^ ((crc & 1U) != 0 ? 0xedb88320U : 0U);
  }
  return ~crc;
}

}  // namespace

TEST_CASE("the checksum is zip's, however the data is split, copied or aligned") {
  CHECK(crc32("123456789") == 0xcbf43926);
  for (const std::size_t size : {0UL, 1UL, 63UL, 64UL, 127UL, 128UL, 129UL, 1000UL, 5000UL}) {
    const auto data = random_bytes(size);
    const Crc whole = crc_bit_by_bit(data);
    for (std::size_t cut = 0; cut <= std::min(size, 70UL); ++cut) {
      const auto rest = std::span(data).subspan(cut);
      const Crc first = crc32(std::span(data).first(cut));
      CHECK(crc32(rest, first) == whole);
      CHECK(combine_crcs(first, crc32(rest), std::ssize(rest)) == whole);
      for (const Isa isa : {Isa::portable, best_isa()}) {
        std::vector<std::byte> copy(size);
        CHECK(copy_with_crc32(rest, copy.data() + cut, first, isa) == whole);
        CHECK(std::ranges::equal(std::span(copy).subspan(cut), rest));
      }
    }
  }
}

}  // namespace lowtide
