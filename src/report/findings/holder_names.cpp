#include "report/findings/holder_names.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>

#include "report/document/prose.h"
#include "report/findings/phrases.h"

namespace lowtide {
namespace {

struct ScopedName {
  std::string_view function;  // empty for a global
  std::string_view variable;
};

/// The probe puts a mark between a function and its variable. The last such mark counts.
ScopedName split_path(std::string_view path) {
  constexpr std::string_view main_module = "__main__.";
  if (path.starts_with(main_module)) path.remove_prefix(main_module.size());
  ScopedName name{.variable = path};
  for (auto at = path.find(".<"); at != std::string_view::npos; at = path.find(".<", at + 1)) {
    for (const std::string_view mark : {".<locals>", ".<closure>", ".<ctx>"}) {
      if (!path.substr(at).starts_with(mark)) continue;
      const auto scope = path.substr(0, at);
      const auto function = scope.substr(scope.rfind('.') + 1);
      const auto rest = path.substr(at + mark.size());
      name =
          rest.starts_with('.') ? ScopedName{function, rest.substr(1)} : ScopedName{{}, function};
    }
  }
  if (name.function.starts_with('<')) name.function = {};  // "<module>" or "<lambda>"
  return name;
}

std::string with_article(const std::string& kind) {
  const bool takes_an =
      kind.starts_with("lru") || kind.starts_with("nd") || kind.find_first_of("aeioAEIO") == 0;
  return (takes_an ? "an " : "a ") + kind;
}

}  // namespace

std::string describe_holder(const Holder& holder) {
  std::string kind = holder.kind.value_or("object");
  if (holder.instances > 1) {
    const auto items = holder.items ? " with " + format_count(*holder.items, "item") : "";
    return fmt::format("`{}`, {}{},", holder.path.value_or("?"),
                       format_count(holder.instances, kind), items);
  }
  if (holder.items) kind += " of " + format_count(*holder.items, "item");
  if (!holder.path) return capitalized(with_article(kind)) + " that has no name";
  return fmt::format("`{}`, {},", *holder.path, with_article(kind));
}

std::string variable_in(std::string_view path) {
  return std::string(split_path(path).variable);
}

std::string name_variable(std::string_view path) {
  const auto [function, variable] = split_path(path);
  if (function.empty()) return fmt::format("`{}`", variable);
  return fmt::format("`{}` in `{}`", variable, function);
}

std::string name_plainly(const Holder& holder) {
  constexpr auto plain_kinds = std::to_array<std::string_view>({"list", "dict", "set", "tensor"});
  const std::string kind = holder.kind.value_or("");
  const bool is_plain = holder.instances <= 1 && std::ranges::count(plain_kinds, kind) > 0;
  if (!holder.path) return with_article(is_plain ? kind : "object") + " that has no name";
  return (is_plain ? "the " + kind + ' ' : "") + name_variable(*holder.path);
}

}  // namespace lowtide
