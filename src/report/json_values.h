#pragma once

#include <cmath>
#include <functional>
#include <nlohmann/json.hpp>
#include <optional>
#include <string>

#include "base/units.h"

/// Helpers for the JSON formats.
namespace lowtide::json {

using Json = nlohmann::ordered_json;

template <typename T, typename Convert = std::identity>
Json or_null(const std::optional<T>& value, Convert convert = {}) {
  return value ? Json(std::invoke(convert, *value)) : Json();
}

Json array_of(const auto& items, auto convert) {
  Json array = Json::array();
  for (const auto& item : items) array.push_back(convert(item));
  return array;
}

/// Rounded to milliseconds.
inline Json seconds(Seconds time) {
  return std::round(time * 1000) / 1000;
}

/// On one line by default. Bytes that are not UTF-8 are replaced.
inline std::string dump(const Json& value, int indent = -1) {
  return value.dump(indent, ' ', false, Json::error_handler_t::replace);
}

inline Json null_if_empty(const std::string& text) {
  return text.empty() ? Json() : Json(text);
}

}  // namespace lowtide::json
