#include "monitor/recording/parsed_line.h"

#include <nlohmann/json.hpp>
#include <utility>

#include "base/error.h"

namespace lowtide {
namespace {

constexpr std::size_t deepest = 32;
constexpr std::size_t most_values = 100'000;  // a recorded command may have 65,536 words
constexpr std::size_t usual_values = 48;

/// What nlohmann's parser calls as it reads.
class Flattener {
 public:
  using Kind = ParsedLine::Kind;

  explicit Flattener(std::vector<ParsedLine::Value>& values) : values_(values) {}

  bool null() { return add(Kind::null); }
  bool boolean(bool value) { return add(Kind::boolean, value ? 1 : 0); }
  bool number_integer(std::int64_t value) { return add(Kind::number, static_cast<double>(value)); }
  bool number_unsigned(std::uint64_t value) {
    return add(Kind::number, static_cast<double>(value));
  }
  bool number_float(double value, const std::string& /*text*/) { return add(Kind::number, value); }
  bool string(const std::string& text) {
    add(Kind::text);
    values_.back().text = text;
    return true;
  }
  bool key(const std::string& name) {
    key_ = name;
    return true;
  }
  bool start_object(std::size_t /*size*/) { return open(Kind::object); }
  bool start_array(std::size_t /*size*/) { return open(Kind::list); }
  bool end_object() { return close(); }
  bool end_array() { return close(); }
  static bool binary(const nlohmann::json::binary_t& /*bytes*/) { return false; }
  static bool parse_error(std::size_t /*at*/, const std::string& /*token*/,
                          const std::exception& /*error*/) {
    return false;
  }

 private:
  bool add(Kind kind, double number = 0) {
    if (values_.size() == most_values) throw Error("it has more than 100,000 values");
    ParsedLine::Value& value = values_.emplace_back();
    value.kind = kind;
    value.number = number;
    value.key.swap(key_);
    return true;
  }

  bool open(Kind kind) {
    if (open_.size() == deepest) throw Error("it is nested more than 32 deep");
    open_.push_back(values_.size());
    return add(kind);
  }

  bool close() {
    values_[open_.back()].extent = values_.size() - open_.back();
    open_.pop_back();
    return true;
  }

  std::vector<ParsedLine::Value>& values_;
  std::vector<std::size_t> open_;
  std::string key_;
};

}  // namespace

ParsedLine::ParsedLine(std::string_view line) {
  values_.reserve(usual_values);
  Flattener flattener(values_);
  if (!nlohmann::json::sax_parse(line, &flattener) || root().kind != Kind::object) {
    throw Error("it is not a JSON object");
  }
}

const ParsedLine::Value& ParsedLine::Value::as(Kind wanted) const {
  if (kind != wanted) throw Error("a field has the wrong type");
  return *this;
}

const ParsedLine::Value* ParsedLine::Value::find(std::string_view name) const {
  for (const Value* field = this + 1; field < this + extent; field += field->extent) {
    if (field->key == name) return field->kind == Kind::null ? nullptr : field;
  }
  return nullptr;
}

}  // namespace lowtide
