"""The `console` blocks that need no cluster show what `tenon` prints. A line of `...` stands for lines left out."""

import re
import shlex
import subprocess

import pytest

from docs.markdown import Page
from lab import tools
from lab.layout import ROOT


def shows(shown: str, printed: str) -> bool:
    lines = (r"(?:.*\n)+" if line == "..." else re.escape(line) + r" *\n" for line in shown.splitlines())
    return re.fullmatch("".join(lines), printed) is not None


@pytest.mark.parametrize("page", ["README.md", "docs/cost.md", "docs/simulate.md"])
def test_a_session_is_what_tenon_prints(page: str) -> None:
    sessions = Page(ROOT / page).code("console")
    assert sessions
    tenon = tools.binaries() / "tenon"
    for session in sessions:
        directory = ROOT
        before, *steps = re.split(r"^\$ ", session, flags=re.MULTILINE)
        assert not before, "a session starts with a command"
        for step in steps:
            command, _, shown = step.partition("\n")
            program, *arguments = shlex.split(command)
            if program == "cd":
                directory /= arguments[0]
                continue
            assert program == "tenon"
            # With no environment, no TENON_* variable of the caller's changes the plan.
            run = subprocess.run([tenon, *arguments], cwd=directory, env={}, text=True, capture_output=True)
            assert (run.returncode, run.stderr) == (0, "")
            assert shows(shown, run.stdout), f"{page} is out of date. `{command}` prints:\n{run.stdout}"


@pytest.mark.parametrize(
    ("shown", "is_right"),
    [
        ("a\nb\n$1.50\n", True),
        ("...\n$1.50\n", True),
        ("a\n...\n", True),
        ("a\nb\n$1.51\n", False),
        ("a\n$1.50\n", False),
        ("a\nb\n", False),
        ("b\n...\n", False),
        ("a\n...\nb\n$1.50\n", False),
    ],
)
def test_only_marked_lines_may_be_left_out(shown: str, is_right: bool) -> None:
    assert shows(shown, "a\nb\n$1.50\n") == is_right
