#include "monitor/diagnose/wording.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>

namespace lowtide {

std::string size_of(double bytes) {
  return format_size(std::llround(bytes));
}

std::string counted(std::int64_t count, std::string_view noun) {
  std::string digits = std::to_string(count);
  for (auto at = std::ssize(digits) - 3; at > (count < 0 ? 1 : 0); at -= 3) {
    digits.insert(static_cast<std::size_t>(at), ",");
  }
  return fmt::format("{} {}{}", digits, noun, count == 1 ? "" : "s");
}

std::string numbered(std::string_view noun, std::vector<std::int64_t> numbers) {
  std::ranges::sort(numbers);
  return fmt::format("{}{} {}", noun, numbers.size() == 1 ? "" : "s", fmt::join(numbers, ", "));
}

std::string introduce(const Holder& holder) {
  std::string kind = holder.kind.value_or("object");
  const bool takes_an =
      kind.starts_with("lru") || kind.starts_with("nd") || kind.find_first_of("aeioAEIO") == 0;
  if (holder.items) kind += " of " + counted(*holder.items, "item");
  if (!holder.path) return fmt::format("{} {} that has no name", takes_an ? "An" : "A", kind);
  return fmt::format("`{}`, {} {},", *holder.path, takes_an ? "an" : "a", kind);
}

std::string when_of(const Census& census) {
  return moment_of(census.epoch > 0 ? Place{"epoch", census.epoch} : Place{}, census.time);
}

std::string in_place(const Place& place) {
  if (place.phase == "epoch") return fmt::format("in epoch {}", place.epoch);
  if (place.epoch == 0) return place.phase ? "in " + *place.phase : "outside any marked phase";
  return fmt::format("{}after epoch {}", place.phase ? "in " + *place.phase + ' ' : "",
                     place.epoch);
}

std::string moment_of(const Place& place, Seconds time) {
  return place == Place{} ? format_duration(time) + " into the run" : in_place(place);
}

}  // namespace lowtide
