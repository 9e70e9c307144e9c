"""docs/tutorial.md, run as it is written."""

from pathlib import Path

import pytest

from e2e.tutorial import Step, agree, readers_shell, steps
from lab.layout import ROOT


@pytest.mark.slow
def test_the_tutorial_prints_what_it_shows(tmp_path: Path) -> None:
    page = steps(ROOT / "docs/tutorial.md")
    assert (page[0].command, page[-1].command) == ("cargo lab up", "cargo lab down")
    with readers_shell(tmp_path) as run:
        for step in page:
            status, printed = run(step.command)
            transcript = "\n".join([f"$ {step.command}", *printed])
            assert status == 0, transcript
            assert step.output is None or agree(step.output, printed), transcript


def test_only_names_and_times_may_differ() -> None:
    shown = ["general-czjlphf   c6g.large   ip-10-0-64-5.ec2.internal   $0.0224   2s"]
    printed = "general-nxhj6sd c6g.large ip-10-0-128-17.ec2.internal $0.0224 1m5s"
    assert agree(shown, [printed])
    assert agree([*shown, "..."], [printed, "more"])
    for other in ([], [printed, "more"], [printed.replace("c6g", "c7g")], [printed.replace("224", "225")]):
        assert not agree(shown, other)
    assert not agree([*shown, "..."], [])


def test_no_block_of_a_page_is_passed_over(tmp_path: Path) -> None:
    (page := tmp_path / "page.md").write_text("```sh\na\nb\n```\ntext\n```console\n$ c\n$ d\nout\n```\n")
    assert steps(page) == [Step("a", None), Step("b", None), Step("c", []), Step("d", ["out"])]
    for block in ("```bash\na\n```", "```\na\n```", "```console\na\n```", "    a"):
        page.write_text(block)
        with pytest.raises(ValueError, match="would not be run"):
            steps(page)
