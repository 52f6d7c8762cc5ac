#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <span>

#include "base/text.h"
#include "report/document/prose.h"
#include "report/render/render.h"

namespace lowtide::html {
namespace {

constexpr std::size_t max_text_size = 4'000;

/// Escapes an element's content. The job's text never goes into an attribute.
std::string plain(std::string_view text) {
  std::string markup;
  for (const char letter : excerpt(text, max_text_size)) {
    const bool is_special = letter == '<' || letter == '>' || letter == '&';
    markup += is_special ? fmt::format("&#{};", int{letter}) : std::string(1, letter);
  }
  return markup;
}

std::string code(std::string_view text) {
  return "<code>" + plain(text) + "</code>";
}

std::string prose(std::string_view sentence, std::string_view known_code = {}) {
  std::string markup;
  for (const auto& [text, is_code] : split_prose(sentence, known_code)) {
    markup += is_code ? code(text) : plain(text);
  }
  return markup;
}

std::string styled(std::string_view text, TextStyle style) {
  if (style == TextStyle::code) return code(text);
  return style == TextStyle::prose ? prose(text) : plain(text);
}

/// The terms of a description list that follow an answer's summary.
std::string place_and_advice(const Answer& answer) {
  std::string markup;
  if (answer.location) {
    markup += fmt::format(R"(<dt>Where</dt><dd class="place"><span>{}</span> {}</dd>)",
                          plain(*answer.location), answer.source ? code(*answer.source) : "");
  }
  for (const auto& [label, text] : answer.advice()) {
    markup += fmt::format("<dt>{}</dt><dd>{}</dd>", label, prose(text, answer.variable));
  }
  return markup;
}

void render(const TextSink& write, const Answer& answer) {
  constexpr std::array tones{"good", "unknown", "note", "problem"};
  const auto title = first_sentence(answer.summary, answer.variable);
  const auto rest = trim(std::string_view(answer.summary).substr(title.size()));
  const auto tag = answer.ids.empty()
                       ? ""
                       : fmt::format(R"( <span class="tag">{}{}</span>)", answer.ids, answer.scope);
  write(fmt::format(R"(<article id="answer" class="card {}"><h1>{}</h1><p class="lead">{}{}</p>)"
                    "<dl>{}</dl></article>\n",
                    tones.at(static_cast<std::size_t>(answer.tone)), prose(title, answer.variable),
                    prose(rest, answer.variable), tag, place_and_advice(answer)));
}

void render(const TextSink& write, const Heading& heading) {
  write(fmt::format("<h2>{}</h2>\n", heading.title));
}

void render(const TextSink& write, const Overview& overview) {
  for (const auto& command : overview.commands) {
    write(fmt::format(R"(<pre class="command">{}</pre>)", plain(command)));
  }
  write(R"(<dl class="card tiles">)");
  for (const auto& fact : overview.facts) {
    write(fmt::format(R"(<div{}><dt>{}</dt><dd class="value">{}</dd><dd>{}</dd></div>)",
                      fact.is_problem ? R"( class="problem")" : "", fact.label,
                      styled(fact.value, fact.style), plain(fact.detail)));
  }
  write("</dl>\n");
}

void render(const TextSink& write, const Paragraph& paragraph) {
  const auto& [label, text] = paragraph;
  write(label.empty() ? fmt::format(R"(<p class="muted">{}</p>)", prose(text))
                      : fmt::format(R"(<p class="aside"><b>{}</b> {}</p>)", label, prose(text)));
}

void render(const TextSink& write, const Section& section) {
  if (section.empty()) return;
  write(fmt::format(R"(<article class="card passage"><h3>{}</h3>)", section.title));
  for (const auto& text : section.paragraphs) write("<p>" + prose(text) + "</p>");
  if (!section.lines.empty()) {
    write(fmt::format(R"(<pre class="{}">)", section.lines_are_log ? "quotation" : "command"));
    for (const auto& line : section.lines) write(plain(line) + '\n');
    write("</pre>");
  }
  write("</article>\n");
}

void render(const TextSink& write, const Table& table) {
  if (table.row_count() == 0) return;
  write(fmt::format(R"(<section><h2>{}</h2><p class="muted">{}.</p>)"
                    R"(<div class="card scroll" tabindex="0"><table><thead><tr>)",
                    table.title, plain(table.caption)));
  const auto alignment = [](const Table::Column& column) {
    return column.style == TextStyle::prose ? R"( class="prose")" : "";
  };
  for (const auto& column : table.columns)
    write(fmt::format("<th{}>{}</th>", alignment(column), column.title));
  write("</tr></thead><tbody>\n");
  for (std::size_t at = 0; at < table.row_count(); ++at) {
    std::string row = "<tr>";
    for (const auto& column : table.columns) {
      row +=
          fmt::format("<td{}>{}</td>", alignment(column), styled(column.cells[at], column.style));
    }
    write(row + "</tr>\n");
  }
  write("</tbody></table></div></section>\n");
}

std::string finding_details(const FindingList::Item& finding) {
  const Answer& answer = finding.answer;
  const auto holder = finding.holder.value_or("");
  auto markup = finding.leads_report
                    ? "<dl>"
                    : fmt::format(R"(<p class="summary">{}</p><dl>{})",
                                  prose(answer.summary, answer.variable), place_and_advice(answer));
  if (finding.holder) markup += "<dt>Held by</dt><dd>" + code(holder) + "</dd>";
  if (!finding.evidence.empty()) markup += "<dt>Evidence</dt>";
  for (const auto& line : finding.evidence) markup += "<dd>" + prose(line, holder) + "</dd>";
  return markup + "</dl>";
}

/// The chart's markers link to the findings by number.
void render(const TextSink& write, const FindingList& findings) {
  int number = 0;
  for (const auto& finding : findings.items) {
    write(fmt::format(R"(<article class="card finding {0}" id="finding-{1}"><header>)"
                      R"(<span class="number">{1}</span><h3>{2}</h3><span class="tag">{0}</span>)"
                      R"(<span class="muted">{3}{4}</span><b>{5}</b></header>)",
                      finding.severity, ++number, finding.answer.ids, finding.confidence,
                      finding.answer.scope, finding.size));
    write(finding_details(finding) + "</article>\n");
  }
}

/// The page's security policy allows no `style` attribute, so the widths are those of an SVG.
void render(const TextSink& write, const StackedBar& bar) {
  write(fmt::format(
      R"(<figure class="card stack"><figcaption>{}</figcaption><svg aria-hidden="true">)",
      plain(bar.caption)));
  const auto percent = [&](Bytes bytes) {
    return 100 * static_cast<double>(bytes) / static_cast<double>(bar.total());
  };
  std::string legend;
  Bytes so_far = 0;
  for (const auto& [label, symbol, bytes] : bar.parts) {
    const auto tone = "part-" + label.substr(0, label.find(' '));
    write(fmt::format(
        R"(<rect class="{}" x="{:.2f}%" width="{:.2f}%" height="100%"><title>{}</title></rect>)",
        tone, percent(so_far), percent(bytes), label));
    legend += fmt::format(R"(<li><span class="swatch {}"></span>{} <b>{}</b></li>)", tone, label,
                          format_size(bytes));
    so_far += bytes;
  }
  write("</svg><ul>" + legend + "</ul></figure>\n");
}

void render(const TextSink& write, const Chart& chart) {
  chart.write_data(write);
}

void render(const TextSink& write, const EnvironmentInfo& environment) {
  write(R"(<section><h2>Environment</h2><div class="environment">)");
  for (const auto& [title, entries] : environment.groups) {
    write(fmt::format(R"(<div class="card"><h3>{}</h3>)", title));
    write(entries.empty() ? R"(<p class="muted">None.</p><dl>)" : "<dl>");
    for (const auto& [key, value] : entries) {
      write(fmt::format("<div><dt>{}</dt><dd>{}</dd></div>", plain(key), plain(value)));
    }
    write("</dl></div>\n");
  }
  if (!environment.notices.empty()) {
    write(R"(<div class="card notices"><h3>Notices</h3><ul>)");
    for (const auto& notice : environment.notices) write("<li>" + prose(notice) + "</li>");
    write("</ul></div>\n");
  }
  write("</div></section>\n");
}

void render_blocks(const TextSink& write, std::span<const Block> blocks) {
  for (const Block& block : blocks) std::visit([&](const auto& one) { render(write, one); }, block);
}

void fill_slot(const TextSink& write, std::string_view slot, const Document& document) {
  const auto& blocks = document.blocks;
  const auto chart = std::ranges::find_if(
      blocks, [](const Block& block) { return std::holds_alternative<Chart>(block); });
  if (slot == "style") write(page::style);
  if (slot == "style_hash") write(page::style_hash);
  if (slot == "script") write(page::script);
  if (slot == "script_hash") write(page::script_hash);
  if (slot == "reload_after") write(fmt::format("{:.0f}", document.reload_after));
  if (slot == "title") write(plain(document.title));
  if (slot == "byline") write(plain(document.byline));
  if (slot == "above_chart") render_blocks(write, {blocks.begin(), chart});
  if (slot == "chart_data") render_blocks(write, {chart, chart + 1});
  if (slot == "below_chart") render_blocks(write, {chart + 1, blocks.end()});
}

}  // namespace
}  // namespace lowtide::html

void lowtide::render_html(const TextSink& write, const Document& document) {
  auto rest = page::markup;
  for (auto open = rest.find("{{"); open != std::string_view::npos; open = rest.find("{{")) {
    const auto close = rest.find("}}", open);
    write(rest.substr(0, open));
    html::fill_slot(write, rest.substr(open + 2, close - open - 2), document);
    rest.remove_prefix(close + 2);
  }
  write(rest);
}
