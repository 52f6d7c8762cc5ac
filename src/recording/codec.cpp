#include "recording/codec.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <limits>
#include <nlohmann/json.hpp>

#include "base/error.h"
#include "recording/schema.h"

namespace lowtide {
namespace {

using Json = nlohmann::ordered_json;

constexpr std::size_t longest_list = 256;

template <typename T>
concept Optional = std::same_as<T, std::optional<typename T::value_type>>;
template <typename T>
concept Structure = requires(T& value) { schema::fields(value, [](const char*, auto&) {}); };
template <typename T>
concept StructureList =
    std::same_as<T, std::vector<typename T::value_type>> && Structure<typename T::value_type>;

template <typename Enum>
std::string_view enum_name(Enum value) {
  return schema::names(value).at(static_cast<std::size_t>(value));
}

template <typename T>
Json as_json(const T& value);

template <Structure T>
Json with_fields(const T& value, Json object) {
  constexpr bool is_sparse = std::same_as<T, Holder>;  // most of its figures are zero
  schema::fields(value, [&](const char* key, const auto& field) {
    Json json = as_json(field);
    const bool says_nothing = json.empty() || json == false || (is_sparse && json == 0);
    if (!says_nothing) object[key] = std::move(json);
  });
  return object;
}

template <typename T>
Json as_json(const T& value) {
  if constexpr (Optional<T>) {
    return value ? as_json(*value) : Json();
  } else if constexpr (std::is_enum_v<T>) {
    return enum_name(value);
  } else if constexpr (std::is_floating_point_v<T>) {
    return std::round(value * 1000) / 1000;
  } else if constexpr (StructureList<T>) {
    Json list = Json::array();
    for (const auto& item : value) list.push_back(as_json(item));
    return list;
  } else if constexpr (Structure<T>) {
    return with_fields(value, Json::object());
  } else {
    return value;
  }
}

/// No number in a recording is negative or vast, so later arithmetic needs no checks.
template <typename Number>
Number checked_number(const Json& json) {
  const auto most = std::min(static_cast<double>(max_bytes),
                             static_cast<double>(std::numeric_limits<Number>::max()));
  if (!json.is_number() || json.get<double>() < 0 || json.get<double>() > most) {
    throw Error("a number is missing or out of range");
  }
  return json.get<Number>();
}

template <typename T>
void read_json(const Json& json, T& value) {
  if constexpr (Optional<T>) {
    read_json(json, value.emplace());
  } else if constexpr (std::is_enum_v<T>) {
    constexpr auto names = schema::names(T{});
    const auto known = std::ranges::find(names, json.get_ref<const std::string&>());
    value = known == names.end() ? T{} : static_cast<T>(known - names.begin());
  } else if constexpr (std::is_arithmetic_v<T> && !std::same_as<T, bool>) {
    value = checked_number<T>(json);
  } else if constexpr (std::same_as<T, Counts>) {
    for (const auto& [name, count] : json.get_ref<const Json::object_t&>()) {
      read_json(count, value[name]);
    }
  } else if constexpr (StructureList<T>) {
    const auto& items = json.get_ref<const Json::array_t&>();
    constexpr bool of_holders = std::same_as<T, std::vector<Holder>>;
    if (items.size() > (of_holders ? most_holders : longest_list))
      throw Error("a list is too long");
    for (const auto& item : items) read_json(item, value.emplace_back());
  } else if constexpr (Structure<T>) {
    const auto& object = json.get_ref<const Json::object_t&>();
    schema::fields(value, [&](std::string_view key, auto& field) {
      const auto entry =
          std::ranges::find_if(object, [&](auto& item) { return item.first == key; });
      if (entry != object.end() && !entry->second.is_null()) read_json(entry->second, field);
    });
  } else {
    json.get_to(value);
  }
}

template <std::size_t index = 0>
std::optional<Record> to_record(std::string_view type, const Json& json) {
  if constexpr (index == schema::record_types.size()) {
    return std::nullopt;
  } else {
    if (type != schema::record_types[index]) return to_record<index + 1>(type, json);
    std::variant_alternative_t<index, Record> record;
    read_json(json, record);
    return record;
  }
}

/// Copying a JSON value recurses, so a deeply nested one would overflow the stack.
bool is_nested_too_deeply(std::string_view line) {
  constexpr int deepest = 32;
  int depth = 0;
  bool quoted = false;
  for (std::size_t at = 0; at < line.size() && depth <= deepest; ++at) {
    const char letter = line[at];
    if (letter == '\\') ++at;
    if (letter == '"') quoted = !quoted;
    if (!quoted && (letter == '[' || letter == '{')) ++depth;
    if (!quoted && (letter == ']' || letter == '}')) --depth;
  }
  return depth > deepest;
}

std::string to_line(const Json& json) {
  // Arguments and process names are bytes, not always UTF-8.
  return json.dump(-1, ' ', false, Json::error_handler_t::replace) + '\n';
}

}  // namespace

std::string encode(const Record& record) {
  const Json typed = {{"type", schema::record_types.at(record.index())}};
  return to_line(std::visit([&](const auto& value) { return with_fields(value, typed); }, record));
}

std::string encode(const ProbeReply& reply) {
  return to_line(as_json(reply));
}

std::optional<Record> decode(std::string_view line) {
  if (is_nested_too_deeply(line)) throw Error("it is nested too deeply");
  const auto json = Json::parse(line, nullptr, false);
  if (!json.is_object()) throw Error("it is not a JSON object");
  try {
    const auto& type = json.at("type").get_ref<const std::string&>();
    if (type == "header") {  // in a later format, the other fields may mean anything
      const auto format = checked_number<std::int64_t>(json.at("format"));
      if (format > recording_format) return Header{.format = format};
    }
    return to_record(type, json);
  } catch (const Json::exception&) {
    throw Error("a field is missing or has the wrong type");
  }
}

std::string_view name_of(Role role) {
  return enum_name(role);
}
std::string_view name_of(LimitSource source) {
  return enum_name(source);
}
std::string_view name_of(Threat threat) {
  return enum_name(threat);
}
std::string_view name_of(Killer killer) {
  return enum_name(killer);
}
std::string_view name_of(Outcome outcome) {
  return enum_name(outcome);
}

}  // namespace lowtide
