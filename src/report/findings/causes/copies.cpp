#include "report/findings/causes/copies.h"

namespace lowtide {

std::string format_line(const std::optional<std::string>& line, std::string_view otherwise) {
  if (!line) return std::string(otherwise);
  return fmt::format("`{}`", line->substr(line->rfind('/') + 1));
}

std::string describe_copy(const Holder& holder) {
  const CopyOrigin origin = holder.origin.value_or(CopyOrigin{});
  if (origin.variable) return name_variable(*origin.variable);
  if (holder.path || !origin.line) return capitalized(name_plainly(holder));
  return "What " + format_line(origin.line, "") + " builds";
}

void advise_on_backup(FindingWriter& out, const CopyOrigin& origin) {
  const auto made = format_line(origin.line, "the line that copies");
  if (origin.is_swapped_out) {
    out.remedy(
        "The weights are swapped by assigning `.data`, which overwrites nothing. So no `clone` is "
        "needed: at {}, keep each weight's `.data` itself, and assign the other weights as they "
        "are.",
        made);
    return;
  }
  const auto model = origin.source.value_or("model");
  out.remedy(
      "{}, but in a file: replace {} with `lowtide.save({}, \"backup.pt\")`, and {} with "
      "`lowtide.load(\"backup.pt\", into={})`.",
      origin.restored_at ? "Keep the backup" : "If the copy is needed later, keep it", made, model,
      origin.restored_at ? "the restoring at " + format_line(origin.restored_at, "")
                         : "what restores it",
      model);
}

void advise_on_pipeline(FindingWriter& out, const CopyOrigin& origin) {
  out.remedy(
      "Build the pipeline around the models that are already loaded, and pass in any that {} "
      "cannot see: `lowtide.pipeline({}, {}, components={})`.",
      format_line(origin.line, "its code"), origin.pipeline.value_or("Pipeline"),
      origin.file.value_or("path"), format_dict(origin.components));
}

std::string format_release(const std::vector<std::string>& references) {
  std::string deleted;
  std::string cleared;
  for (const std::string& reference : references) {
    if (reference.find_first_of(".[") == std::string::npos) {
      deleted += (deleted.empty() ? "del " : ", ") + reference;
    } else {
      cleared += reference + " = ";
    }
  }
  if (cleared.empty()) return deleted;
  return cleared + "None" + (deleted.empty() ? "" : "; " + deleted);
}

std::string format_dict(const TextMap& items) {
  std::string code;
  for (const auto& [key, value] : items) {
    code += fmt::format(R"({}"{}": {})", code.empty() ? "" : ", ", key, value);
  }
  return '{' + code + '}';
}

}  // namespace lowtide
