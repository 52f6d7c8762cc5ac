#include "monitor/recording/codec.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <limits>
#include <nlohmann/json.hpp>

#include "base/error.h"
#include "monitor/recording/parsed_line.h"
#include "monitor/recording/schema.h"

namespace lowtide {
namespace {

using Json = nlohmann::ordered_json;
using Kind = ParsedLine::Kind;
using Value = ParsedLine::Value;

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
Number checked_number(const Value& json) {
  const auto most = std::min(static_cast<double>(max_bytes),
                             static_cast<double>(std::numeric_limits<Number>::max()));
  const double number = json.as(Kind::number).number;
  if (number < 0 || number > most) throw Error("a number is out of range");
  return static_cast<Number>(number);
}

void check_room(std::size_t size, std::size_t most) {
  if (size >= most) throw Error(fmt::format("a list has more than {} entries", most));
}

template <typename T>
void read_json(const Value& json, T& value) {
  if constexpr (Optional<T>) {
    read_json(json, value.emplace());
  } else if constexpr (std::is_enum_v<T>) {
    constexpr auto names = schema::names(T{});
    const auto known = std::ranges::find(names, json.as(Kind::text).text);
    value = known == names.end() ? T{} : static_cast<T>(known - names.begin());
  } else if constexpr (std::same_as<T, bool>) {
    value = json.as(Kind::boolean).number != 0;
  } else if constexpr (std::is_arithmetic_v<T>) {
    value = checked_number<T>(json);
  } else if constexpr (std::same_as<T, std::string>) {
    value = json.as(Kind::text).text;
  } else if constexpr (std::same_as<T, Counts> || std::same_as<T, TextMap>) {
    json.as(Kind::object).for_each([&](const Value& entry) {
      check_room(value.size(), longest_list);
      read_json(entry, value[entry.key]);
    });
  } else if constexpr (Structure<T>) {
    const Value& object = json.as(Kind::object);
    schema::fields(value, [&](std::string_view key, auto& field) {
      if (const Value* entry = object.find(key)) read_json(*entry, field);
    });
  } else {
    json.as(Kind::list).for_each([&](const Value& item) {
      constexpr bool of_holders = std::same_as<T, std::vector<Holder>>;
      if (StructureList<T>) check_room(value.size(), of_holders ? most_holders : longest_list);
      read_json(item, value.emplace_back());
    });
  }
}

template <std::size_t index = 0>
std::optional<Record> to_record(std::string_view type, const Value& json) {
  if constexpr (index == schema::record_types.size()) {
    return std::nullopt;
  } else {
    if (type != schema::record_types[index]) return to_record<index + 1>(type, json);
    std::variant_alternative_t<index, Record> record;
    read_json(json, record);
    return record;
  }
}

const Value& required(const Value& object, std::string_view key) {
  const Value* field = object.find(key);
  if (field == nullptr) throw Error(fmt::format("it has no `{}`", key));
  return *field;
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
  const ParsedLine parsed(line);
  const Value& json = parsed.root();
  const std::string& type = required(json, "type").as(Kind::text).text;
  // In a later format or protocol, the other fields may mean anything.
  if (type == "header") {
    const auto format = checked_number<std::int64_t>(required(json, "format"));
    if (format > recording_format) return Header{.format = format};
  } else if (const Value* given = type == "probe" ? json.find("protocol") : nullptr) {
    const auto protocol = checked_number<std::int64_t>(*given);
    if (protocol > probe_protocol) return ProbeMessage{.protocol = protocol};
  }
  return to_record(type, json);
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
