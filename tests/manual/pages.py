"""Finds the manual's pages, and parses their code blocks, links and headings."""

import re
from collections import Counter
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from markdown_it import MarkdownIt
from support.build_paths import ROOT


@dataclass(frozen=True)
class CodeBlock:
    text: str
    line_number: int  # Of the first line of `text`, counted from 1.


@dataclass(frozen=True)
class Page:
    path: Path

    def __str__(self):
        return self.path.name

    @cached_property
    def _tokens(self):
        return MarkdownIt("commonmark").enable("table").parse(self.path.read_text(encoding="utf-8"))

    def list_code_blocks(self, *languages):
        return [
            CodeBlock(token.content, token.map[0] + 2)
            for token in self._tokens
            if token.type == "fence" and token.info.strip() in languages
        ]

    def list_link_targets(self):
        targets = []
        for block in self._tokens:
            for token in (block, *(block.children or ())):
                targets += [token.attrs[name] for name in ("href", "src") if name in token.attrs]
                if token.type.startswith("html_"):
                    targets += re.findall(r'(?:href|src)="([^"]+)"', token.content)
        return targets

    def list_anchors(self):
        """Return the anchor that GitHub gives each heading."""
        anchors, counts = [], Counter()
        for index, token in enumerate(self._tokens):
            if token.type == "heading_open":
                title = "".join(child.content for child in self._tokens[index + 1].children)
                slug = re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-")
                anchors.append(f"{slug}-{counts[slug]}" if counts[slug] else slug)
                counts[slug] += 1
        return anchors


def list_pages():
    return [Page(path) for path in (ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md")))]
