"""Finds the links of a checkout that lead nowhere. Links to other sites are not followed."""

import functools
import os
import re
from collections.abc import Iterator
from pathlib import Path
from urllib.parse import unquote, urlsplit

from pathspec import GitIgnoreSpec

from docs.markdown import Page

MANUAL = "docs"
# How a comment, an error message or an alarm names a page: by its path from the top of the checkout.
_MENTION = re.compile(rf"\b{MANUAL}/[\w/-]+\.md(?:#[\w-]+)?")


def broken_links(root: Path) -> list[str]:
    """One line for each link in a Markdown file, and each page named in any other file, that leads nowhere."""
    faults = []
    for file in sorted(_files(root)):
        if file.suffix == ".md":
            start, links = file, Page(file).links()
        else:
            start, links = root / "README.md", _MENTION.findall(file.read_text(encoding="utf-8", errors="replace"))
        faults += [f"{file.relative_to(root)}: {link}: {why}" for link in links if (why := _fault(root, start, link))]
    return faults


def pages_missing_from_index(root: Path) -> list[str]:
    listed = {urlsplit(link).path for link in Page(root / "README.md").links(section="documentation")}
    pages = {page.relative_to(root).as_posix() for page in (root / MANUAL).rglob("*.md")}
    return sorted(pages - listed)


def _files(root: Path) -> Iterator[Path]:
    ignored = GitIgnoreSpec.from_lines([".git", *(root / ".gitignore").read_text().splitlines()])
    for directory, subdirectories, names in os.walk(root):
        here = Path(directory).relative_to(root)
        subdirectories[:] = [name for name in subdirectories if not ignored.match_file(here / name)]
        yield from (root / here / name for name in names if not ignored.match_file(here / name))


def _fault(root: Path, start: Path, link: str) -> str | None:
    """Why `link` leads nowhere from the page `start`."""
    url = urlsplit(link)
    if url.scheme or url.netloc:
        return None
    target = (start.parent / unquote(url.path)).resolve() if url.path else start
    if not target.is_relative_to(root):
        return "outside the checkout"
    if not target.exists():
        return "no such file"
    if url.fragment and target.suffix == ".md" and unquote(url.fragment) not in _anchors(target):
        return "no such heading"
    return None


@functools.cache
def _anchors(page: Path) -> set[str]:
    return Page(page).anchors()
