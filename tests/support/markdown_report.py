"""Reads a Markdown report with a stock parser."""

import re

from markdown_it import MarkdownIt


class Markdown:
    def __init__(self, source):
        parser = MarkdownIt("gfm-like")
        parser.linkify.set({"fuzzy_link": False})  # GitHub takes no "train.py" for an address
        self.tokens = parser.parse(source)
        self.inline = [child for token in self.tokens for child in token.children or []]
        self.text = "".join(token.content for token in self.inline)

    def all(self, kind):
        return [token.content for token in self.tokens + self.inline if token.type == kind]

    def table(self, title):
        start = next(at for at, token in enumerate(self.tokens) if token.content == title)
        rows = []
        for token in self.tokens[start:]:
            if token.type == "table_close":
                break
            if token.type == "tr_open":
                rows.append([])
            elif token.type == "inline" and rows:
                rows[-1].append("".join(child.content for child in token.children))
        return [dict(zip(rows[0], row, strict=True)) for row in rows[1:]]

    def assert_inert(self):
        kinds = {token.type for token in self.tokens + self.inline}
        assert not kinds & {"html_block", "html_inline", "link_open", "image", "em_open", "s_open"}
        assert not kinds & {"softbreak", "ordered_list_open"}
        github_acts_on = r"[@#$]|www\.|:[+a-z]\w*:"
        assert not re.search(github_acts_on, " ".join(self.all("text")))
