"""Reads the manual's code blocks, links, headings and tables."""

import re

from markdown_it import MarkdownIt

from support.harness import ROOT


class Page:
    def __init__(self, path):
        self.path = path
        self.text = path.read_text()
        self._tokens = MarkdownIt().enable("table").parse(self.text)

    def blocks(self, *languages):
        """(heading, language, code) for each block, or for those in the given languages."""
        for before, token in zip(self._tokens, self._tokens[1:], strict=False):
            if before.type == "heading_open":
                heading = token.content
            elif token.type in ("fence", "code_block") and token.info in (
                languages or [token.info]
            ):
                yield heading, token.info, token.content

    def links(self):
        inline = (child for token in self._tokens for child in token.children or ())
        return {
            target for child in inline if (target := child.attrGet("href") or child.attrGet("src"))
        }

    def anchors(self):
        """The headings' anchors, as GitHub makes them."""
        pairs = zip(self._tokens, self._tokens[1:], strict=False)
        headings = (token.content for before, token in pairs if before.type == "heading_open")
        return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}

    def names_in_table(self, title):
        """The code in the first column of the table whose first cell is `title`."""
        rows = re.search(rf"^\| {re.escape(title)} \|.*\n((?:\|.*\n)+)", self.text, re.MULTILINE)[1]
        cells = (row.split("|")[1] for row in rows.splitlines())
        return {name for cell in cells for name in re.findall(r"`(.+?)`", cell)}


# Named as from docs/, such as "guides/lora.md".
PAGES = {"README.md": Page(ROOT / "README.md")} | {
    path.relative_to(ROOT / "docs").as_posix(): Page(path)
    for path in sorted(ROOT.glob("docs/**/*.md"))
}
