#include "checkpoint/formats/json_text.h"

#include <nlohmann/json.hpp>
#include <vector>

#include "checkpoint/formats/archive.h"
#include "checkpoint/formats/limits.h"

namespace lowtide {
namespace {

class JsonWalker final : public nlohmann::json::json_sax_t {
 public:
  JsonWalker(const fs::path& path, const std::function<void(const JsonItem&)>& visit)
      : path_(path), visit_(visit) {}

  /// Counted from 1.
  [[nodiscard]] std::size_t error_position() const { return error_position_; }

  bool null() override { return tell(other); }
  bool boolean(bool /*value*/) override { return tell(other); }
  bool binary(binary_t& /*value*/) override { return tell(other); }
  bool number_integer(number_integer_t value) override {
    return tell(other, fmt::to_string(value));
  }
  bool number_unsigned(number_unsigned_t value) override { return tell(count, {}, value); }
  bool number_float(number_float_t value, const string_t& /*text*/) override {
    return tell(other, fmt::to_string(value));
  }
  bool string(string_t& value) override { return tell(text, value); }
  bool start_object(std::size_t /*size*/) override { return enter(object); }
  bool start_array(std::size_t /*size*/) override { return enter(array); }
  bool end_object() override { return leave(); }
  bool end_array() override { return leave(); }

  bool key(string_t& name) override {
    limits::name.check(path_.native(), name.size());
    keys_.back() = name;
    return true;
  }

  bool parse_error(std::size_t position, const std::string& /*token*/,
                   const nlohmann::json::exception& /*error*/) override {
    error_position_ = position;
    return false;
  }

 private:
  using enum JsonItem::Kind;

  bool tell(JsonItem::Kind kind, std::string_view words = {}, std::uint64_t number = 0) {
    visit_({kind, keys_, words, number});
    return true;
  }

  bool enter(JsonItem::Kind kind) {
    tell(kind);
    keys_.emplace_back();
    limits::nesting.check(path_.native(), keys_.size());
    return true;
  }

  bool leave() {
    keys_.pop_back();
    return tell(end);
  }

  const fs::path& path_;
  const std::function<void(const JsonItem&)>& visit_;
  std::vector<std::string> keys_;
  std::size_t error_position_ = 0;
};

/// On an error, the parser spells out each control character since the last string in eight bytes,
/// several times over.
std::size_t most_controls_between_strings(std::string_view text) {
  std::size_t most = 0;
  std::size_t controls = 0;
  for (const char letter : text) {
    if (letter == '"') controls = 0;
    if (letter == '\n' || letter == '\r' || letter == '\t') most = std::max(most, ++controls);
  }
  return most;
}

}  // namespace

void walk_json(const fs::path& path, std::string_view part, std::string_view text,
               const std::function<void(const JsonItem&)>& visit) {
  // The parser would take it for the end.
  if (const auto zero = text.find('\0'); zero != std::string_view::npos) {
    throw_damaged(path, "{} is not JSON, near byte {}", part, zero + 1);
  }
  limits::blanks.check(path.native(), most_controls_between_strings(text));
  JsonWalker walker(path, visit);
  if (nlohmann::json::sax_parse(text, &walker)) return;
  if (walker.error_position() > text.size()) throw_damaged(path, "{} is cut short", part);
  throw_damaged(path, "{} is not JSON, near byte {}", part, walker.error_position());
}

std::string json_string(std::string_view text) {
  return nlohmann::json(text).dump();
}

}  // namespace lowtide
