#include "report/sheet.h"

#include <fmt/format.h>

#include "base/text.h"
#include "report/markdown_escape.h"
#include "report/markdown_layout.h"
#include "report/prose.h"
#include "report/text_layout.h"

namespace lowtide {

std::string as_text(const Sheet& sheet) {
  std::string text;
  for (const auto& command : sheet.commands) {
    text += fmt::format("$ {}\n", excerpt(command, markdown::longest_command));
  }
  text += '\n';
  for (const Table& table : sheet.tables) text += aligned(table);
  // The conclusion is one line, for `tail -n 1`.
  return text + laid_out(sheet.passages) + printable(sheet.conclusion) + '\n';
}

std::string as_markdown(const Sheet& sheet) {
  using namespace markdown;
  std::vector<std::string> commands = sheet.commands;
  for (auto& command : commands) command = excerpt(command, longest_command);
  auto markup =
      fmt::format("## {}\n\n{}\n\n{}", sheet.title, prose(sheet.conclusion), code_block(commands));
  for (const Table& table : sheet.tables) markup += table_section(table);
  return markup + passage_sections(sheet.passages);
}

}  // namespace lowtide
