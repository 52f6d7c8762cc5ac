#include "monitor/fit/cards.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <optional>
#include <vector>

#include "base/error.h"
#include "base/text.h"

namespace lowtide::fit {
namespace {

constexpr int max_cards = 16;
constexpr Bytes max_capacity = 1024 * GiB;
constexpr Bytes least_context = 256 * MiB;

struct KnownCard {
  std::string_view model;
  int advertised_gb;
  std::string_view driver_name;
  Bytes capacity_mib;
  Bytes context_mib;
  std::string_view capability;
  int multiprocessors;
};

// Capacities are CUDA's on Linux, from public device properties and out-of-memory messages; where
// drivers differ, the lower. A context is what those messages leave for neither torch nor free
// memory. It is close to 40 MiB plus 2.25 MiB for each 1,024 threads that the card can hold.
// docs/reference/fit.md lists this table, and marks the figures that follow from related cards.
constexpr auto known_cards = std::to_array<KnownCard>({
    {"T4", 16, "Tesla T4", 14'912, 140, "7.5", 40},
    {"V100", 16, "Tesla V100-SXM2-16GB", 16'130, 390, "7.0", 80},
    {"V100", 32, "Tesla V100-SXM2-32GB", 32'492, 390, "7.0", 80},
    {"A10", 24, "NVIDIA A10", 22'508, 290, "8.6", 72},
    {"A10G", 24, "NVIDIA A10G", 22'508, 320, "8.6", 80},
    {"A40", 48, "NVIDIA A40", 45'404, 330, "8.6", 84},
    {"A100", 40, "NVIDIA A100-SXM4-40GB", 40'326, 520, "8.0", 108},
    {"A100", 80, "NVIDIA A100-SXM4-80GB", 81'038, 520, "8.0", 108},
    {"L4", 24, "NVIDIA L4", 22'491, 260, "8.9", 58},
    {"L40", 48, "NVIDIA L40", 45'384, 530, "8.9", 142},
    {"L40S", 48, "NVIDIA L40S", 45'455, 530, "8.9", 142},
    {"H100", 80, "NVIDIA H100 80GB HBM3", 81'079, 740, "9.0", 132},
    {"H100-PCIe", 80, "NVIDIA H100 PCIe", 81'008, 640, "9.0", 114},
    {"H100-NVL", 94, "NVIDIA H100 NVL", 95'324, 740, "9.0", 132},
    {"H200", 141, "NVIDIA H200", 143'156, 740, "9.0", 132},
    {"B200", 180, "NVIDIA B200", 182'631, 820, "10.0", 148},
    {"RTX-A4000", 16, "NVIDIA RTX A4000", 15'974, 210, "8.6", 48},
    {"RTX-A5000", 24, "NVIDIA RTX A5000", 24'114, 260, "8.6", 64},
    {"RTX-A6000", 48, "NVIDIA RTX A6000", 48'538, 330, "8.6", 84},
    {"RTX-6000-Ada", 48, "NVIDIA RTX 6000 Ada Generation", 48'507, 530, "8.9", 142},
    {"RTX-PRO-6000", 96, "NVIDIA RTX PRO 6000 Blackwell", 97'249, 690, "12.0", 188},
    {"RTX-2080-Ti", 11, "NVIDIA GeForce RTX 2080 Ti", 10'824, 200, "7.5", 68},
    {"RTX-3060", 12, "NVIDIA GeForce RTX 3060", 11'909, 140, "8.6", 28},
    {"RTX-3070", 8, "NVIDIA GeForce RTX 3070", 7'844, 200, "8.6", 46},
    {"RTX-3080", 10, "NVIDIA GeForce RTX 3080", 9'871, 270, "8.6", 68},
    {"RTX-3080-Ti", 12, "NVIDIA GeForce RTX 3080 Ti", 11'909, 320, "8.6", 80},
    {"RTX-3090", 24, "NVIDIA GeForce RTX 3090", 24'125, 350, "8.6", 82},
    {"RTX-3090-Ti", 24, "NVIDIA GeForce RTX 3090 Ti", 24'114, 350, "8.6", 84},
    {"RTX-4060", 8, "NVIDIA GeForce RTX 4060", 7'803, 130, "8.9", 24},
    {"RTX-4060-Ti", 8, "NVIDIA GeForce RTX 4060 Ti", 7'803, 160, "8.9", 34},
    {"RTX-4060-Ti", 16, "NVIDIA GeForce RTX 4060 Ti", 15'944, 160, "8.9", 34},
    {"RTX-4070", 12, "NVIDIA GeForce RTX 4070", 11'868, 200, "8.9", 46},
    {"RTX-4070-Super", 12, "NVIDIA GeForce RTX 4070 SUPER", 11'868, 230, "8.9", 56},
    {"RTX-4070-Ti", 12, "NVIDIA GeForce RTX 4070 Ti", 11'868, 250, "8.9", 60},
    {"RTX-4070-Ti-Super", 16, "NVIDIA GeForce RTX 4070 Ti SUPER", 15'944, 270, "8.9", 66},
    {"RTX-4080", 16, "NVIDIA GeForce RTX 4080", 15'944, 300, "8.9", 76},
    {"RTX-4080-Super", 16, "NVIDIA GeForce RTX 4080 SUPER", 15'944, 310, "8.9", 80},
    {"RTX-4090", 24, "NVIDIA GeForce RTX 4090", 24'084, 480, "8.9", 128},
    {"RTX-5060-Ti", 8, "NVIDIA GeForce RTX 5060 Ti", 7'700, 170, "12.0", 36},
    {"RTX-5060-Ti", 16, "NVIDIA GeForce RTX 5060 Ti", 15'831, 170, "12.0", 36},
    {"RTX-5070", 12, "NVIDIA GeForce RTX 5070", 11'766, 210, "12.0", 48},
    {"RTX-5070-Ti", 16, "NVIDIA GeForce RTX 5070 Ti", 15'831, 280, "12.0", 70},
    {"RTX-5080", 16, "NVIDIA GeForce RTX 5080", 15'831, 330, "12.0", 84},
    {"RTX-5090", 32, "NVIDIA GeForce RTX 5090", 32'113, 620, "12.0", 170},
});

/// The shortest name that means this card alone.
std::string label_of(const KnownCard& card) {
  if (std::ranges::count(known_cards, card.model, &KnownCard::model) == 1) {
    return std::string(card.model);
  }
  return fmt::format("{}-{}G", card.model, card.advertised_gb);
}

/// Whether a lower-case word of a card's name says nothing about its memory or its chip.
bool is_filler(std::string_view word) {
  constexpr auto fillers =
      std::to_array<std::string_view>({"nvidia", "geforce", "tesla", "generation", "blackwell",
                                       "server", "workstation", "edition"});
  return word.starts_with("sxm") || word.starts_with("hbm") ||
         std::ranges::find(fillers, word) != fillers.end();
}

/// "NVIDIA GeForce RTX 3090 Ti" and "rtx3090ti" both become "3090ti".
std::string squeezed(std::string_view name, std::string_view also_dropped = {}) {
  const auto lower = lower_case(name);
  std::string letters;
  for (const auto word : split(lower, " -_")) {
    if (!is_filler(word) && word != also_dropped) letters += word;
  }
  return letters.starts_with("rtx") ? letters.substr(3) : letters;
}

bool is_named(const KnownCard& card, std::string_view name) {
  const auto model = squeezed(card.model);
  const auto sized = model + std::to_string(card.advertised_gb);
  return name == model || name == sized || name == sized + "g" || name == sized + "gb" ||
         name == sized + "gib";
}

std::vector<KnownCard> cards_named(std::string_view text) {
  std::vector<KnownCard> cards;
  // Only for some models is the PCIe card a different one.
  for (const auto& name : {squeezed(text), squeezed(text, "pcie")}) {
    for (const auto& card : known_cards) {
      if (is_named(card, name)) cards.push_back(card);
    }
    if (!cards.empty()) break;
  }
  return cards;
}

std::string labels_of(const auto& cards, std::string_view separator) {
  std::vector<std::string> labels;
  labels.reserve(cards.size());
  for (const auto& card : cards) labels.push_back(label_of(card));
  return fmt::to_string(fmt::join(labels, separator));
}

std::optional<Bytes> size_in(std::string_view text) {
  try {
    return parse_size(text) / MiB * MiB;
  } catch (const Error&) {
    return std::nullopt;
  }
}

[[noreturn]] void refuse(std::string_view text, std::string_view reason) {
  throw Error(fmt::format("'{}' {}; give a size like 24G, or one of {}", printable(text), reason,
                          labels_of(known_cards, ", ")));
}

/// A card that is known only by its size has an A100's chip. Its context follows those of real
/// cards: about 256 MiB or less up to 12 GiB, and about 512 MiB from 24 GiB on.
Card card_of_size(std::string_view text) {
  const auto capacity = size_in(text);
  if (!capacity) refuse(text, "is not a known card");
  if (*capacity > max_capacity) refuse(text, "is more than the limit of 1 TiB for a card");
  if (*capacity <= least_context) {
    refuse(text, parse_decimal(text) ? "is not a known card, and has no unit"
                                     : "leaves no room beside CUDA's context of 256 MiB");
  }
  return {.is_named = false,
          .name = "Simulated GPU",
          .capacity = *capacity,
          .context = std::clamp(*capacity / 48 / MiB * MiB, least_context, 2 * least_context),
          .capability = "8.0",
          .multiprocessors = 108};
}

Card one_card(std::string_view text) {
  const auto cards = cards_named(text);
  if (cards.empty()) return card_of_size(text);
  if (cards.size() > 1) {
    throw Error(fmt::format("'{}' comes in several sizes; write {}", printable(text),
                            labels_of(cards, " or ")));
  }
  const auto& card = cards.front();
  return {.name = std::string(card.driver_name),
          .capacity = card.capacity_mib * MiB,
          .context = card.context_mib * MiB,
          .capability = std::string(card.capability),
          .multiprocessors = card.multiprocessors};
}

}  // namespace

Card Card::parse(std::string_view text) {
  text = trim(text);
  const auto times = text.find_first_not_of("+-.0123456789 ");
  if (times == std::string_view::npos || (text[times] != 'x' && text[times] != 'X')) {
    return one_card(text);
  }
  const auto count = parse_integer(trim(text.substr(0, times)));
  if (!count || *count < 1 || *count > max_cards) {
    throw Error(fmt::format("'{}' needs a count of cards from 1 to {}, as in 4x24G or 2xA100-80G",
                            printable(text), max_cards));
  }
  auto card = one_card(trim(text.substr(times + 1)));
  card.count = static_cast<int>(*count);
  return card;
}

}  // namespace lowtide::fit
