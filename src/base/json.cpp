#include "base/json.h"

#include <fmt/format.h>

#include <nlohmann/json.hpp>
#include <vector>

namespace lowtide {
namespace {

/// Turns the events of nlohmann's SAX parser into JsonItems.
class SaxAdapter {
 public:
  SaxAdapter(const JsonVisitor& visit, const JsonKeyCheck& check_key)
      : visit_(visit), check_key_(check_key) {}

  [[nodiscard]] std::optional<std::size_t> error_position() const { return error_position_; }

  bool null() { return emit({Kind::null, keys_}); }
  bool boolean(bool value) { return emit({Kind::boolean, keys_, {}, 0, value ? 1.0 : 0.0}); }
  bool number_integer(std::int64_t value) { return emit_number(value); }
  bool number_float(double value, const std::string& /*text*/) { return emit_number(value); }
  bool number_unsigned(std::uint64_t value) {
    return emit({Kind::count, keys_, {}, value, static_cast<double>(value)});
  }
  bool string(const std::string& value) { return emit({Kind::text, keys_, value}); }
  bool start_object(std::size_t /*size*/) { return enter(Kind::object); }
  bool start_array(std::size_t /*size*/) { return enter(Kind::array); }
  bool end_object() { return leave(); }
  bool end_array() { return leave(); }
  static bool binary(const nlohmann::json::binary_t& /*bytes*/) { return false; }

  bool key(std::string& name) {
    if (check_key_) check_key_(name);
    keys_.back().swap(name);  // a copy of an oversized key would double its memory
    return true;
  }

  bool parse_error(std::size_t position, const std::string& /*token*/,
                   const std::exception& /*error*/) {
    error_position_ = position;
    return false;
  }

 private:
  using Kind = JsonItem::Kind;

  bool emit(const JsonItem& item) {
    visit_(item);
    return true;
  }

  bool emit_number(auto value) {
    return emit({Kind::number, keys_, fmt::to_string(value), 0, static_cast<double>(value)});
  }

  bool enter(Kind kind) {
    emit({kind, keys_});
    keys_.emplace_back();
    return true;
  }

  bool leave() {
    keys_.pop_back();
    return emit({Kind::end, keys_});
  }

  const JsonVisitor& visit_;
  const JsonKeyCheck& check_key_;
  std::vector<std::string> keys_;
  std::optional<std::size_t> error_position_;
};

}  // namespace

std::optional<std::size_t> parse_json(std::string_view text, const JsonVisitor& visit,
                                      const JsonKeyCheck& check_key) {
  SaxAdapter adapter(visit, check_key);
  nlohmann::json::sax_parse(text, &adapter);
  return adapter.error_position();
}

std::string json_string(std::string_view text) {
  return nlohmann::json(text).dump();
}

std::string lossy_json_string(std::string_view text) {
  return nlohmann::json(text).dump(-1, ' ', false, nlohmann::json::error_handler_t::replace);
}

std::string json_number(double value) {
  return nlohmann::json(value).dump();
}

}  // namespace lowtide
