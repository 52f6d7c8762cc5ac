#include "report/markdown_layout.h"

#include <fmt/format.h>

#include "report/markdown_escape.h"
#include "report/prose.h"

namespace lowtide::markdown {
namespace {

std::string markup_of(const std::string& text, Table::Kind kind) {
  if (kind == Table::Kind::number) return text;
  return cell(kind == Table::Kind::name ? name(text) : words(text));
}

}  // namespace

std::string fitted(const std::vector<std::string>& pieces, std::size_t room) {
  std::string markup;
  std::size_t left_out = 0;
  for (const auto& piece : pieces) {
    if (markup.size() + piece.size() <= room) {
      markup += piece;
    } else {
      ++left_out;
    }
  }
  if (left_out == 0) return markup;
  return markup + '\n' + note_on_left_out(left_out) + '\n';
}

std::string name(std::string_view text) {
  return code(excerpt(text, longest_name));
}

std::string passage_sections(const std::vector<Passage>& passages) {
  std::string markup;
  for (const auto& [title, paragraphs, lines, is_quotation] : passages) {
    std::vector<std::string> pieces;
    pieces.reserve(paragraphs.size() + 1);
    for (const auto& one : paragraphs) {
      pieces.push_back(fmt::format("\n{}\n", prose(excerpt(one, longest_sentence))));
    }
    if (!lines.empty()) pieces.push_back('\n' + code_block(lines));
    markup += fmt::format("\n### {}\n{}", title, fitted(pieces, room_for_passage));
  }
  return markup;
}

std::string table_section(const Table& table) {
  if (table.height() == 0) return {};
  std::string titles = "|";
  std::string rule = "|";
  std::vector<std::string> rows(table.height(), "|");
  for (const auto& [title, kind, cells] : table.columns) {
    titles += fmt::format(" {} |", title);
    rule += kind == Table::Kind::number ? " ---: |" : " --- |";
    for (std::size_t at = 0; at < rows.size(); ++at) {
      rows[at] += fmt::format(" {} |", markup_of(cells[at], kind));
    }
  }
  for (auto& row : rows) row += '\n';
  return fmt::format("\n### {}\n\n{}.\n\n{}\n{}\n{}", table.title, prose(table.caption), titles,
                     rule, fitted(rows, room_for_table));
}

}  // namespace lowtide::markdown
