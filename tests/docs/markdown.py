"""Reads a Markdown page as GitHub renders it."""

from pathlib import Path

from markdown_it import MarkdownIt
from markdown_it.token import Token
from mdit_py_plugins.anchors import anchors_plugin

_PARSER = MarkdownIt("commonmark").enable("table").use(anchors_plugin, max_level=6)


class Page:
    def __init__(self, path: Path) -> None:
        self._blocks = _PARSER.parse(path.read_text(encoding="utf-8"))

    def anchors(self) -> set[str]:
        return {str(block.attrs["id"]) for block in self._blocks if block.type == "heading_open"}

    def links(self, section: str | None = None) -> list[str]:
        """The targets of links and images: all of them, or those under the heading with the anchor `section`."""
        blocks = self._blocks if section is None else self._section(section)
        spans = (span for block in blocks for span in block.children or ())
        return [str(span.attrs[name]) for span in spans for name in ("href", "src") if name in span.attrs]

    def code(self, language: str) -> list[str]:
        return [content for named, content in self.code_blocks() if named == language]

    def code_blocks(self) -> list[tuple[str, str]]:
        """The language and the text of each, in order."""
        return [(block.info, block.content) for block in self._blocks if block.type in ("fence", "code_block")]

    def _section(self, anchor: str) -> list[Token]:
        heading, blocks = None, []
        for block in self._blocks:
            if block.type == "heading_open":
                # The tags h1 to h6 sort by depth, and a deeper heading stays in the section.
                if heading and block.tag <= heading.tag:
                    break
                if block.attrs["id"] == anchor:
                    heading = block
            if heading:
                blocks.append(block)
        return blocks
