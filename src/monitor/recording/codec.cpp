#include "monitor/recording/codec.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>
#include <ranges>
#include <vector>

#include "base/error.h"
#include "base/json.h"
#include "monitor/recording/schema.h"

namespace lowtide {
namespace {

using Kind = JsonItem::Kind;

constexpr std::size_t max_depth = 32;
constexpr std::size_t max_values = 100'000;  // a recorded command may have 65,536 arguments
constexpr std::size_t max_list_size = 256;

template <typename T>
concept Optional = std::same_as<T, std::optional<typename T::value_type>>;
template <typename T>
concept Map = std::same_as<T, Counts> || std::same_as<T, TextMap>;
template <typename T>
concept Structure = requires(T& value) { schema::fields(value, [](const char*, auto&) {}); };

/// Adds to the comma-separated contents of an array or object.
void append_entry(std::string& entries, std::string_view entry) {
  if (!entries.empty()) entries += ',';
  entries += entry;
}

template <typename T>
std::string encode_value(const T& value);

/// An object that has `entries`, and then the fields of `value`.
template <Structure T>
std::string encode_object(const T& value, std::string entries = {}) {
  // Most figures of a holder or an owner are zero.
  constexpr bool omits_zeros = std::same_as<T, Holder> || std::same_as<T, GpuOwner>;
  schema::fields(value, [&](std::string_view key, const auto& field) {
    const std::string json = encode_value(field);
    if (json == "null" || json == "false" || json == "[]" || json == "{}") return;
    if (!omits_zeros || json != "0") append_entry(entries, fmt::format(R"("{}":{})", key, json));
  });
  return '{' + entries + '}';
}

template <typename T>
std::string encode_value(const T& value) {
  if constexpr (Optional<T>) {
    return value ? encode_value(*value) : "null";
  } else if constexpr (std::is_enum_v<T>) {
    return json_string(name_of(value));
  } else if constexpr (std::is_floating_point_v<T>) {
    return json_number(std::round(static_cast<double>(value) * 1000) / 1000);
  } else if constexpr (std::is_integral_v<T>) {
    return fmt::to_string(value);
  } else if constexpr (std::same_as<T, std::string>) {
    return lossy_json_string(value);  // arguments and process names are not always UTF-8
  } else if constexpr (Structure<T>) {
    return encode_object(value);
  } else if constexpr (Map<T>) {
    std::string entries;
    for (const auto& [key, item] : value) {
      append_entry(entries, encode_value(key) + ':' + encode_value(item));
    }
    return '{' + entries + '}';
  } else {
    std::string entries;
    for (const auto& item : value) append_entry(entries, encode_value(item));
    return '[' + entries + ']';
  }
}

/// An element of a flat list in which each JSON value is followed by the values inside it. Such a
/// list is far quicker to build than a tree.
struct JsonValue {
  Kind kind = Kind::null;  // never `count` or `end`
  std::string key;
  std::string text;
  double number = 0;       // 1 for true
  std::size_t extent = 1;  // the number of elements: this one and those inside it

  [[nodiscard]] const JsonValue& as(Kind wanted) const {
    if (kind != wanted) throw Error("a field has the wrong type");
    return *this;
  }

  /// Null if the field is missing or null. Skips the first `skip` elements inside the object.
  [[nodiscard]] const JsonValue* find(std::string_view name, std::size_t skip = 0) const {
    for (const JsonValue* field = this + 1 + skip; field < this + extent; field += field->extent) {
      if (field->key == name) return field->kind == Kind::null ? nullptr : field;
    }
    return nullptr;
  }

  [[nodiscard]] const JsonValue& at(std::string_view name) const {
    if (const JsonValue* field = find(name)) return *field;
    throw Error(fmt::format("it has no `{}`", name));
  }

  void for_each(auto visit) const {
    for (const JsonValue* item = this + 1; item < this + extent; item += item->extent) visit(*item);
  }
};

/// Throws Error unless `line` is a JSON object within the limits.
std::vector<JsonValue> parse_object(std::string_view line) {
  std::vector<JsonValue> values;
  values.reserve(48);                           // enough for a sample
  std::array<std::size_t, max_depth> starts{};  // of the arrays and objects that are open
  const auto error = parse_json(line, [&](const JsonItem& item) {
    const std::size_t depth = item.keys.size();
    if (item.kind == Kind::end) {
      values[starts[depth]].extent = values.size() - starts[depth];
      return;
    }
    if (item.kind == Kind::object || item.kind == Kind::array) {
      if (depth == max_depth) throw Error("it is nested more than 32 deep");
      starts[depth] = values.size();
    }
    if (values.size() == max_values) throw Error("it has more than 100,000 values");
    JsonValue& value = values.emplace_back();
    value.kind = item.kind == Kind::count ? Kind::number : item.kind;
    value.number = item.number;
    if (depth > 0) value.key.append(item.keys.back());
    if (item.kind == Kind::text) value.text = item.text;
  });
  if (error || values.front().kind != Kind::object) throw Error("it is not a JSON object");
  return values;
}

/// Refuses negative and huge numbers, so that later arithmetic needs no checks. Only a `float`,
/// which holds a value from one of the job's tensors, may be negative.
template <typename Number>
Number checked_number(const JsonValue& json) {
  const auto max = std::min(static_cast<double>(max_bytes),
                            static_cast<double>(std::numeric_limits<Number>::max()));
  const double number = json.as(Kind::number).number;
  const double min = std::same_as<Number, float> ? -max : 0;
  if (number < min || number > max) throw Error("a number is out of range");
  return static_cast<Number>(number);
}

void check_not_full(std::size_t size, std::size_t max_size) {
  if (size >= max_size) throw Error(fmt::format("a list has more than {} entries", max_size));
}

template <typename T>
void decode_value(const JsonValue& json, T& value) {
  if constexpr (Optional<T>) {
    decode_value(json, value.emplace());
  } else if constexpr (std::is_enum_v<T>) {
    constexpr auto names = enum_names(T{});
    const auto known = std::ranges::find(names, json.as(Kind::text).text);
    value = known == names.end() ? T{} : static_cast<T>(known - names.begin());
  } else if constexpr (std::same_as<T, bool>) {
    value = json.as(Kind::boolean).number != 0;
  } else if constexpr (std::is_arithmetic_v<T>) {
    value = checked_number<T>(json);
  } else if constexpr (std::same_as<T, std::string>) {
    value = json.as(Kind::text).text;
  } else if constexpr (Map<T>) {
    json.as(Kind::object).for_each([&](const JsonValue& entry) {
      check_not_full(value.size(), max_list_size);
      decode_value(entry, value[entry.key]);
    });
  } else if constexpr (Structure<T>) {
    const JsonValue& object = json.as(Kind::object);
    // Fields usually come in the schema's order, so each search skips those already decoded.
    const JsonValue* first = &object + 1;
    std::size_t decoded = object.find("type") == first ? first->extent : 0;
    schema::fields(value, [&](std::string_view key, auto& field) {
      const JsonValue* entry = object.find(key, decoded);
      if (entry == nullptr) return;
      if (entry == first + decoded) decoded += entry->extent;
      decode_value(*entry, field);
    });
  } else {
    using Item = std::ranges::range_value_t<T>;
    json.as(Kind::array).for_each([&](const JsonValue& item) {
      constexpr auto max_size = std::same_as<Item, Holder> ? max_holders : max_list_size;
      if (Structure<Item>) check_not_full(value.size(), max_size);
      decode_value(item, value.emplace_back());
    });
  }
}

template <std::size_t index = 0>
std::optional<Record> decode_record(std::string_view type, const JsonValue& json) {
  if constexpr (index == schema::record_types.size()) {
    return std::nullopt;
  } else {
    if (type != schema::record_types[index]) return decode_record<index + 1>(type, json);
    std::variant_alternative_t<index, Record> record;
    decode_value(json, record);
    return record;
  }
}

}  // namespace

std::string encode(const Record& record) {
  const auto type = fmt::format(R"("type":"{}")", schema::record_types.at(record.index()));
  return std::visit([&](const auto& value) { return encode_object(value, type); }, record) + '\n';
}

std::string encode(const ProbeReply& reply) {
  return encode_value(reply) + '\n';
}

std::optional<Record> decode(std::string_view line) {
  const auto values = parse_object(line);
  const JsonValue& json = values.front();
  const std::string& type = json.at("type").as(Kind::text).text;
  if (type == "header") {
    // In a later format, the other fields may mean anything.
    const auto format = checked_number<std::int64_t>(json.at("format"));
    if (format > recording_format) return Header{.format = format};
  }
  return decode_record(type, json);
}

}  // namespace lowtide
