#include "report/html.h"

#include <fmt/format.h>

#include <map>

#include "base/text.h"
#include "monitor/diagnose/explanation.h"
#include "report/actions.h"
#include "report/chart_data.h"
#include "report/ending.h"
#include "report/environment.h"
#include "report/page.h"
#include "report/prose.h"
#include "report/ranks.h"
#include "report/run_tables.h"
#include "report/wording.h"

namespace lowtide::html {
namespace {

constexpr std::size_t longest_text = 4'000;
constexpr std::size_t most_rows = 200;

/// For an element's content. The job's text never goes into an attribute.
std::string words(std::string_view text) {
  std::string markup;
  for (const char letter : excerpt(text, longest_text)) {
    const bool is_special = letter == '<' || letter == '>' || letter == '&';
    markup += is_special ? fmt::format("&#{};", int{letter}) : std::string(1, letter);
  }
  return markup;
}

std::string code(std::string_view text) {
  return "<code>" + words(text) + "</code>";
}

std::string prose(std::string_view sentence, std::string_view known_name = {}) {
  std::string markup;
  for (const auto& [text, is_code] : phrases_of(sentence, known_name)) {
    markup += is_code ? code(text) : words(text);
  }
  return markup;
}

std::string heading(const RunSummary& summary, const Verdict& verdict) {
  const char* tone = verdict.window ? "good" : "unknown";
  return fmt::format(R"(<h1 class="{}">{}</h1><p class="lead">{}</p>)",
                     verdict.has_problem() ? "problem" : tone, wording::headline(verdict),
                     words(wording::absence_of_growth(summary, verdict)));
}

std::string origin(const Header& header) {
  const auto host = header.system.find("host");
  return words(host == header.system.end() ? header.started
                                           : host->second + " · " + header.started);
}

bool ended_badly(const Ending& ending) {
  if (ending.outcome == Outcome::running || ending.outcome == Outcome::stopped) return false;
  return ending.outcome != Outcome::exited || ending.exit_code.value_or(0) != 0;
}

std::string tile(std::string_view label, std::string_view value, std::string_view detail,
                 bool is_bad = false) {
  return fmt::format(R"(<div{}><dt>{}</dt><dd class="value">{}</dd><dd>{}</dd></div>)",
                     is_bad ? R"( class="problem")" : "", label, words(value), words(detail));
}

std::string tiles(const RunSummary& summary) {
  const auto work = wording::work_done(summary);
  auto markup = tile("Outcome", wording::outcome(summary.ending),
                     fmt::format("after {}{}", format_duration(summary.duration()),
                                 work.empty() ? "" : ": " + work),
                     ended_badly(summary.ending));
  markup += tile("Peak memory", summary.peak ? format_size(summary.peak->bytes) : "Unknown",
                 wording::share_and_place(summary));
  if (summary.gpu_peak) markup += tile("GPU peak", format_size(*summary.gpu_peak), "on the device");
  if (const auto swap = summary.swap_peak.value_or(0); swap >= MiB) {
    markup += tile("Swap peak", format_size(swap), "beside the total");
  }
  return markup;
}

void write_passages(const TextSink& write, const std::vector<Passage>& passages) {
  for (const auto& [title, paragraphs, lines, is_quotation] : passages) {
    write(fmt::format(R"(<article class="card passage"><h3>{}</h3>)", title));
    for (const auto& one : paragraphs) write(fmt::format("<p>{}</p>", prose(one)));
    if (!lines.empty())
      write(fmt::format(R"(<pre class="{}">)", is_quotation ? "quotation" : "command"));
    for (const auto& line : lines) write(words(line) + '\n');
    write(lines.empty() ? "</article>\n" : "</pre></article>\n");
  }
}

void write_ending(const TextSink& write, const RunSummary& summary) {
  const auto passages = passages_on_ending(summary);
  write_passages(write, passages);
  if (!passages.empty() || !ended_badly(summary.ending)) return;
  write(fmt::format(R"(<p class="aside"><b>Was it an OOM kill?</b> {}</p>)",
                    prose(account_of_kills(summary))));
}

std::string finding_card(const Finding& finding, std::size_t number) {
  const auto holder = finding.holder.value_or("");
  std::string details;
  if (finding.holder) details += fmt::format("<dt>Held by</dt><dd>{}</dd>", code(holder));
  if (!finding.evidence.empty()) details += "<dt>Evidence</dt>";
  for (const auto& line : finding.evidence)
    details += fmt::format("<dd>{}</dd>", prose(line, holder));
  if (!finding.remedy.empty()) {
    details +=
        fmt::format(R"(<dt>Remedy</dt><dd class="remedy">{}</dd>)", prose(finding.remedy, holder));
  }
  return fmt::format(
      R"(<article class="card finding {severity}" id="finding-{number}"><header>)"
      R"(<span class="number">{number}</span><h3>{cause}</h3><span class="tag">{severity}</span>)"
      R"(<span class="muted">{confidence}{rank}</span><b>{size}{device}</b></header>)"
      R"(<p class="summary">{summary}</p><dl>{details}</dl></article>)"
      "\n",
      fmt::arg("severity", name_of(finding.severity)), fmt::arg("number", number),
      fmt::arg("cause", words(finding.cause)), fmt::arg("confidence", name_of(finding.confidence)),
      fmt::arg("rank", wording::whereabouts(finding)), fmt::arg("size", format_size(finding.bytes)),
      fmt::arg("device", finding.on_gpu ? " on the GPU" : ""),
      fmt::arg("summary", prose(finding.summary, holder)), fmt::arg("details", details));
}

void write_findings(const TextSink& write, const Verdict& verdict) {
  std::size_t number = 0;
  for (const auto& finding : verdict.findings) write(finding_card(finding, ++number));
}

void write_table(const TextSink& write, const Table& table) {
  if (table.height() == 0) return;
  write(fmt::format(R"(<section><h2>{}</h2><p class="muted">{}.</p>)"
                    R"(<div class="card scroll" tabindex="0"><table><thead><tr>)",
                    table.title, words(table.caption)));
  for (const auto& column : table.columns) write(fmt::format("<th>{}</th>", column.title));
  write("</tr></thead><tbody>\n");
  for (std::size_t at = 0; at < table.height(); ++at) {
    std::string row = "<tr>";
    for (const auto& [title, kind, cells] : table.columns) {
      row += "<td>" + (kind == Table::Kind::name ? code(cells[at]) : words(cells[at])) + "</td>";
    }
    write(row + "</tr>\n");
  }
  write("</tbody></table></div></section>\n");
}

void write_tables(const TextSink& write, const RunSummary& summary, const Verdict& verdict) {
  write_table(write, node_table(verdict, most_rows, true));
  write_table(write, rank_table(verdict, most_rows));
  for (const auto table_of : {last_seconds_table, memory_table, validation_table, process_table}) {
    write_table(write, table_of(summary, most_rows));
  }
  if (summary.last) write(fmt::format(R"(<p class="muted key">{}</p>)", wording::column_key));
}

void write_environment(const TextSink& write, const RunSummary& summary) {
  for (const auto& [title, entries] : environment_of(summary)) {
    write(fmt::format(R"(<div class="card"><h3>{}</h3>)", title));
    write(entries.empty() ? R"(<p class="muted">None.</p><dl>)" : "<dl>");
    for (const auto& [key, value] : entries) {
      write(fmt::format("<div><dt>{}</dt><dd>{}</dd></div>", words(key), words(value)));
    }
    write("</dl></div>\n");
  }
  if (summary.notices.empty()) return;
  write(R"(<div class="card notices"><h3>Notices</h3><ul>)");
  for (const auto& notice : summary.notices) write(fmt::format("<li>{}</li>", prose(notice)));
  write("</ul></div>\n");
}

}  // namespace
}  // namespace lowtide::html

void lowtide::write_html_report(const TextSink& write, const RunSummary& summary,
                                const Verdict& verdict) {
  using namespace html;
  const std::map<std::string_view, std::function<void()>> slots{
      {"style", [&] { write(page::style); }},
      {"style_hash", [&] { write(page::style_hash); }},
      {"script", [&] { write(page::script); }},
      {"script_hash", [&] { write(page::script_hash); }},
      {"title", [&] { write(wording::headline(verdict)); }},
      {"origin", [&] { write(origin(summary.header)); }},
      {"heading", [&] { write(heading(summary, verdict)); }},
      {"command", [&] { write(words(shell_line(summary.header.command))); }},
      {"tiles", [&] { write(tiles(summary)); }},
      {"ending", [&] { write_ending(write, summary); }},
      {"actions", [&] { write_passages(write, passages_on_actions(summary)); }},
      {"findings", [&] { write_findings(write, verdict); }},
      {"ranks", [&] { write_passages(write, passages_on_ranks(verdict)); }},
      {"tables", [&] { write_tables(write, summary, verdict); }},
      {"environment", [&] { write_environment(write, summary); }},
      {"data", [&] { write_chart_data(write, summary, verdict); }},
  };
  auto rest = page::markup;
  for (auto open = rest.find("{{"); open != std::string_view::npos; open = rest.find("{{")) {
    const auto close = rest.find("}}", open);
    write(rest.substr(0, open));
    slots.at(rest.substr(open + 2, close - open - 2))();
    rest.remove_prefix(close + 2);
  }
  write(rest);
}
