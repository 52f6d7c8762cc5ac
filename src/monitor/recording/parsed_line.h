#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace lowtide {

/// One line of JSON as a flat list of its values, each followed by those within it. A tree of
/// nlohmann's takes far longer to build, and is bounded in neither depth nor size.
class ParsedLine {
 public:
  enum class Kind : std::uint8_t { null, boolean, number, text, list, object };

  struct Value {
    Kind kind = Kind::null;
    std::string key;  // if it is in an object
    std::string text;
    double number = 0;       // 1 for true
    std::size_t extent = 1;  // itself and all within it

    /// Throws Error if it is of another kind.
    [[nodiscard]] const Value& as(Kind wanted) const;

    /// Null if the field is missing or null.
    [[nodiscard]] const Value* find(std::string_view name) const;

    template <typename Visit>
    void for_each(Visit visit) const {
      for (const Value* item = this + 1; item < this + extent; item += item->extent) visit(*item);
    }
  };

  /// Throws Error unless it is a JSON object within the limits.
  explicit ParsedLine(std::string_view line);

  [[nodiscard]] const Value& root() const { return values_.front(); }

 private:
  std::vector<Value> values_;
};

}  // namespace lowtide
