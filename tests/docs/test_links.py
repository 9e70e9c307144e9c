"""The manual's links, and the checker itself on a sample with faults."""

from pathlib import Path

import pytest

from docs.links import MANUAL, broken_links, pages_missing_from_index
from lab.layout import ROOT

# The sample's pages are spelt through MANUAL, or the check of this checkout would look for them.
_GUIDE = f"{MANUAL}/guide.md"


def test_every_link_leads_somewhere() -> None:
    broken = broken_links(ROOT)
    assert not broken, "\n".join(broken)


def test_every_page_is_in_the_index() -> None:
    missing = pages_missing_from_index(ROOT)
    assert not missing, f"the README's Documentation section lacks {', '.join(missing)}"


@pytest.fixture
def sample(tmp_path: Path) -> Path:
    (tmp_path / MANUAL).mkdir()
    (tmp_path / ".gitignore").write_text("/target\n")
    (tmp_path / "README.md").write_text(f"## Documentation\n\n### Learn\n\n[Guide]({_GUIDE})\n")
    (tmp_path / _GUIDE).write_text("# The `tenon` command\n## A claim's life\n## Limits\n## Limits\n```\n# Code\n```\n")
    return tmp_path.resolve()


@pytest.mark.parametrize(
    ("text", "fault"),
    [
        ("[a](gone.md)", "gone.md: no such file"),
        ("![a](gone.png)", "gone.png: no such file"),
        ("[a\nb](guide.md#gone)", "guide.md#gone: no such heading"),
        ("[a](#limits)", "#limits: no such heading"),
        ("[a](guide.md#code)", "guide.md#code: no such heading"),
        ("[a](guide.md#limits-2)", "guide.md#limits-2: no such heading"),
        ("| A |\n|---|\n| [a](gone.md) |", "gone.md: no such file"),
        ("[a][b]\n\n[b]: gone.md", "gone.md: no such file"),
        ("[a](../..)", "../..: outside the checkout"),
    ],
)
def test_a_broken_link_is_named(sample: Path, text: str, fault: str) -> None:
    (sample / MANUAL / "page.md").write_text(text)
    assert broken_links(sample) == [f"{MANUAL}/page.md: {fault}"]


def test_sound_links_code_and_ignored_files_pass(sample: Path) -> None:
    links = [f"guide.md#{anchor}" for anchor in ("the-tenon-command", "a-claims-life", "limits-1")]
    links += ["#own", "..", "https://example.com/gone.md"]
    (sample / MANUAL / "page.md").write_text("# Own\n`[a](gone.md)`\n" + "".join(f"[a]({link})\n" for link in links))
    (sample / "target").mkdir()
    (sample / "target/README.md").write_text("[a](gone.md)")
    assert broken_links(sample) == []


def test_pages_that_source_names_are_checked(sample: Path) -> None:
    (sample / "infra").mkdir()
    (sample / "infra/main.tf").write_text(f'text = "See {_GUIDE}#limits, {_GUIDE}#gone and {MANUAL}/gone.md."')
    assert broken_links(sample) == [
        f"infra/main.tf: {_GUIDE}#gone: no such heading",
        f"infra/main.tf: {MANUAL}/gone.md: no such file",
    ]


def test_a_link_outside_the_index_does_not_list_a_page(sample: Path) -> None:
    page, readme = f"{MANUAL}/page.md", sample / "README.md"
    (sample / page).touch()
    readme.write_text(f"[a]({page})\n\n{readme.read_text()}\n## Licence\n\n[a]({page})\n")
    assert pages_missing_from_index(sample) == [page]
