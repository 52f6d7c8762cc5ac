#include "report/markdown.h"

#include <fmt/format.h>

#include "diagnose/explanation.h"
#include "report/actions.h"
#include "report/ending.h"
#include "report/environment.h"
#include "report/markdown_escape.h"
#include "report/prose.h"
#include "report/table.h"
#include "report/wording.h"

namespace lowtide::markdown {
namespace {

// GitHub takes 65,536 characters, and the reporter needs some. So each part has its share.
constexpr std::size_t room_for_findings = 18'000;
constexpr std::size_t room_for_table = 7'500;
constexpr std::size_t room_for_passage = 3'500;
constexpr std::size_t room_for_list = 2'500;
constexpr std::size_t longest_command = 2'000;
constexpr std::size_t longest_sentence = 1'000;
constexpr std::size_t longest_name = 300;

/// As many whole `pieces` as fit in `room`, and a line that owns up to the rest.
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
  return markup + fmt::format("\n{} more in `lowtide report --format json`.\n", left_out);
}

std::string name(std::string_view text) {
  return code(excerpt(text, longest_name));
}

std::string summary(const Account& account) {
  return fmt::format("{}\n- **Ending:** {}\n- **Memory:** {}\n- **OOM kills:** {}\n",
                     code_block({excerpt(wording::command(account.header), longest_command)}),
                     words(wording::how_it_ended(account)),
                     words(excerpt(wording::the_peak(account), longest_sentence)),
                     prose(excerpt(account_of_kills(account), longest_sentence)));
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

std::string finding_section(const Finding& finding) {
  const auto holder = excerpt(finding.holder.value_or(""), longest_sentence);
  const auto sentence = [&](const std::string& text) {
    return prose(excerpt(text, longest_sentence), holder);
  };
  auto markup = fmt::format("\n#### {}: {}, {}{}\n\n{}\n\n", name(finding.cause),
                            wording::severity(finding), wording::confidence(finding),
                            finding.rank ? fmt::format(", on rank {}", *finding.rank) : "",
                            sentence(finding.summary));
  if (finding.holder) markup += fmt::format("- **Held by:** {}\n", code(holder));
  for (const auto& evidence : finding.evidence) markup += fmt::format("- {}\n", sentence(evidence));
  if (!finding.remedy.empty())
    markup += fmt::format("- **Remedy:** {}\n", sentence(finding.remedy));
  return markup;
}

std::string verdict_section(const Account& account, const Verdict& verdict) {
  auto markup = fmt::format("\n### {}\n", wording::headline(verdict));
  if (const auto text = wording::absence_of_growth(account, verdict); !text.empty()) {
    markup += fmt::format("\n{}\n", words(text));
  }
  std::vector<std::string> findings;
  findings.reserve(verdict.findings.size());
  for (const auto& finding : verdict.findings) findings.push_back(finding_section(finding));
  return markup + fitted(findings, room_for_findings);
}

std::string table_section(const Table& table) {
  if (table.height() == 0) return {};
  std::string titles = "|";
  std::string rule = "|";
  std::vector<std::string> rows(table.height(), "|");
  for (const auto& [title, kind, cells] : table.columns) {
    const bool is_name = kind == Table::Kind::name;
    titles += fmt::format(" {} |", title);
    rule += is_name ? " --- |" : " ---: |";
    for (std::size_t at = 0; at < rows.size(); ++at) {
      rows[at] += fmt::format(" {} |", is_name ? cell(name(cells[at])) : cells[at]);
    }
  }
  for (auto& row : rows) row += '\n';
  return fmt::format("\n### {}\n\n{}.\n\n{}\n{}\n{}", table.title, words(table.caption), titles,
                     rule, fitted(rows, room_for_table));
}

std::string environment_section(const Account& account) {
  std::string markup = "\n### Environment\n";
  for (const auto& [title, entries] : environment_of(account)) {
    std::vector<std::string> lines;
    lines.reserve(entries.size());
    for (const auto& [key, value] : entries) {
      lines.push_back(fmt::format("- {}: {}\n", words(excerpt(key, longest_name)), name(value)));
    }
    markup += fmt::format("\n**{}**\n\n{}", title,
                          lines.empty() ? "None.\n" : fitted(lines, room_for_list));
  }
  if (account.notices.empty()) return markup;
  std::vector<std::string> lines;
  lines.reserve(account.notices.size());
  for (const auto& notice : account.notices) {
    lines.push_back(fmt::format("- {}\n", prose(excerpt(notice, longest_sentence))));
  }
  return markup + "\n**Notices**\n\n" + fitted(lines, room_for_list);
}

}  // namespace
}  // namespace lowtide::markdown

std::string lowtide::markdown_report(const Account& account, const Verdict& verdict) {
  using namespace markdown;
  return fmt::format(
      "## Memory report from lowtide\n\n{}{}{}{}{}{}{}{}\n{}\n{}", summary(account),
      passage_sections(passages_on_ending(account)), table_section(last_seconds_table(account, 12)),
      passage_sections(passages_on_actions(account)), verdict_section(account, verdict),
      table_section(memory_table(account, 50)), table_section(validation_table(account, 30)),
      table_section(process_table(account, 24)), words(wording::column_key),
      environment_section(account));
}
