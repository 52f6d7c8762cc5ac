#include <doctest/doctest.h>

#include <string>

#include "report/render/render.h"

namespace lowtide {
namespace {

Table table_of_names(const std::string& name, int rows) {
  Table table{"Names", "Each name", {{"name", TextStyle::code}, {"size"}}};
  for (int row = 0; row < rows; ++row) table.add_row({name, "1"});
  return table;
}

Document sample_document() {
  Document document{.title = "Title", .conclusion = "Use `x` here."};
  document.add(Overview{.commands = {"train <a>"}});
  document.add(Chart{[](const TextSink& write) { write("[42]"); }});
  document.add(table_of_names("a|b", 1));
  document.add(table_of_names("no rows", 0));
  document.add(Section{"Empty"});
  document.add(Section{"Advice", {"Ask @me about <b>."}, {"x = \x1b"}});
  return document;
}

}  // namespace

TEST_CASE("text aligns tables, skips empty blocks and ends with the conclusion") {
  CHECK(render_text(sample_document()) ==
        "$ train <a>\n\n"
        "Each name:\nname  size\na|b      1\n\n"
        "Advice:\n  Ask @me about <b>.\n    x = \\x1b\n\n"
        "Use `x` here.\n");
}

TEST_CASE("Markdown starts with the conclusion, and escapes the job's text") {
  CHECK(render_markdown(sample_document()) ==
        "## Title\n\nUse `x` here.\n\n```text\ntrain <a>\n```\n"
        "\n### Names\n\nEach name.\n\n| name | size |\n| --- | ---: |\n| `a\\|b` | 1 |\n"
        "\n### Advice\n\nAsk `@me` about \\<b\\>.\n\n```text\nx = \\x1b\n```\n");
}

TEST_CASE("Markdown counts the rows that do not fit") {
  Document document;
  document.add(table_of_names(std::string(200, 'n'), 100));
  const auto markup = render_markdown(document);
  CHECK(markup.size() < 8'000);
  CHECK(markup.ends_with("\n65 more in `lowtide report --format json`.\n"));
}

TEST_CASE("HTML escapes the job's text, and puts the timeline where the chart is") {
  std::string markup;
  render_html([&](std::string_view text) { markup += text; }, sample_document());
  const auto timeline = markup.find(R"(id="timeline")");
  CHECK(markup.find("train &#60;a&#62;") < timeline);
  CHECK(markup.find("Ask @me about &#60;b&#62;.", timeline) != std::string::npos);
  CHECK(markup.find(R"(id="data">[42]</script>)") != std::string::npos);
}

}  // namespace lowtide
