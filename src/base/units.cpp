#include "base/units.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <optional>

#include "base/error.h"
#include "base/text.h"

namespace lowtide {
namespace {

std::string_view take_while(std::string_view& text, std::string_view allowed) {
  const auto taken = text.substr(0, text.find_first_not_of(allowed));
  text = trim(text.substr(taken.size()));
  return taken;
}

/// Takes a number and its unit off the front of lower-case `text`, and returns their product.
std::optional<double> take_quantity(std::string_view& text, auto scale_of_unit) {
  const auto amount = parse_decimal(take_while(text, "0123456789."));
  const auto scale = scale_of_unit(take_while(text, "abcdefghijklmnopqrstuvwxyz"));
  return amount && scale ? std::optional(*amount * *scale) : std::nullopt;
}

std::optional<double> bytes_per(std::string_view unit) {
  if (unit.empty() || unit == "b") return 1;
  const auto prefix = std::string_view("kmgt").find(unit.front());
  if (prefix == std::string_view::npos) return std::nullopt;
  const auto power = static_cast<double>(prefix + 1);
  const auto suffix = unit.substr(1);
  if (suffix.empty() || suffix == "i" || suffix == "ib") return std::pow(1024, power);
  if (suffix == "b") return std::pow(1000, power);
  return std::nullopt;
}

std::optional<Seconds> seconds_per(std::string_view unit) {
  if (unit == "ms") return 0.001;
  if (unit.size() > 1 && unit.ends_with('s')) unit.remove_suffix(1);
  if (unit == "s" || unit == "sec" || unit == "second") return 1;
  if (unit == "m" || unit == "min" || unit == "minute") return 60;
  if (unit == "h" || unit == "hr" || unit == "hour") return 3600;
  if (unit == "d" || unit == "day") return 86400;
  return std::nullopt;
}

std::optional<Seconds> sum_of_durations(std::string_view text) {
  if (const auto bare_seconds = parse_decimal(text)) return bare_seconds;
  Seconds total = 0;
  while (!text.empty()) {
    const auto seconds = take_quantity(text, seconds_per);
    if (!seconds) return std::nullopt;
    total += *seconds;
  }
  return total;
}

}  // namespace

Bytes parse_size(std::string_view text) {
  const auto lower = lower_case(trim(text));
  std::string_view rest = lower;
  const auto size = take_quantity(rest, bytes_per);
  if (!size || !rest.empty()) {
    throw Error(fmt::format("'{}' is not a size; write it like 28G, 1.5 GiB or 500MB", text));
  }
  if (*size > static_cast<double>(max_bytes)) throw Error(fmt::format("'{}' is too large", text));
  return std::llround(*size);
}

Seconds parse_duration(std::string_view text) {
  const auto total = sum_of_durations(lower_case(trim(text)));
  if (!total || *total <= 0) {
    throw Error(fmt::format("'{}' is not a duration; write it like 90s, 10m or 1h30m", text));
  }
  return *total;
}

std::string format_size(Bytes size) {
  constexpr std::array units{"B", "KiB", "MiB", "GiB", "TiB", "PiB"};
  auto amount = static_cast<double>(size);
  std::size_t unit = 0;
  for (; std::abs(amount) >= 1024 && unit + 1 < units.size(); ++unit) amount /= 1024;
  const double magnitude = std::abs(amount);
  const int decimals = unit == 0 ? 0 : int{magnitude < 9.995} + int{magnitude < 99.95};
  return fmt::format("{:.{}f} {}", amount, decimals, units.at(unit));
}

std::string format_duration(Seconds duration) {
  if (duration < 9.95) return fmt::format("{:.1f} s", duration);
  const auto seconds = std::llround(std::min(duration, 1e15));
  if (seconds < 60) return fmt::format("{} s", seconds);
  if (seconds < 3600) return fmt::format("{} min {} s", seconds / 60, seconds % 60);
  if (seconds < 86400) return fmt::format("{} h {} min", seconds / 3600, seconds / 60 % 60);
  return fmt::format("{} d {} h", seconds / 86400, seconds / 3600 % 24);
}

}  // namespace lowtide
