"""Long work shows on standard error if that is a terminal, and otherwise leaves no trace."""

import contextlib
import os
import pty
import re
import subprocess
import termios
from collections.abc import Callable
from pathlib import Path

import pytest

from e2e.tenon import Tenon
from e2e.test_verify import assert_only_the_untagged_template_is_refused
from lab import tools
from lab.client import wait_for
from lab.layout import ROOT
from lab.processes import own_environment

ERASE_LINE = "\x1b[2K"
EXAMPLES = "-f examples/pools/general.yaml -f examples/workloads/web.yaml"


def start(command: str, variables: dict[str, str], stderr: int) -> subprocess.Popen[str]:
    env = own_environment() | variables | {"TERM": "xterm"}
    arguments = [str(tools.binaries() / "tenon"), *command.split()]
    nothing = subprocess.DEVNULL
    return subprocess.Popen(arguments, cwd=ROOT, env=env, stdin=nothing, stdout=nothing, stderr=stderr, text=True)


def on_a_terminal(command: str, variables: dict[str, str]) -> str:
    screen, terminal = pty.openpty()
    termios.tcsetwinsize(terminal, (24, 200))
    written = b""
    with start(command, variables, terminal), open(screen, "rb", buffering=0) as reader:
        os.close(terminal)
        with contextlib.suppress(OSError):  # how Linux reports that the other end has closed
            while chunk := reader.read(4096):
                written += chunk
    return written.decode()


def assert_shows(labels: list[str], command: str, variables: dict[str, str]) -> None:
    written = on_a_terminal(command, variables)
    for label in labels:
        assert label in written, written
        assert ERASE_LINE in written.rpartition(label)[2], f"{label} stays on the screen"
    # A message starts on a line of its own.
    assert not re.search(r"[^\nK](warning|note|verify|error): ", written), written


def assert_shows_only_on_a_terminal(labels: list[str], command: str, variables: dict[str, str]) -> None:
    assert_shows(labels, command, variables)
    piped = start(command, variables, subprocess.PIPE).communicate()[1]
    assert not any(trace in piped for trace in [*labels, "\x1b"]), piped


@pytest.mark.parametrize(
    ("command", "labels"),
    [
        (f"plan {EXAMPLES}", ["Reading files", "Working out pods and nodes", "Planning"]),
        (f"plan {EXAMPLES} /dev/null --repack", ["warning: /dev/null: is empty\r\n", "Planning"]),
        (f"explain pod web-0 {EXAMPLES}", ["Looking for a place"]),
        (f"cost {EXAMPLES}", ["Sharing the cost"]),
        ("simulate -f examples/day/cluster.yaml --timeline {timeline}", ["Simulating"]),
    ],
    ids=["plan", "with a warning", "explain", "cost", "simulate"],
)
def test_work_on_files(command: str, labels: list[str], tmp_path: Path) -> None:
    (timeline := tmp_path / "timeline.csv").write_text("seconds,action,workload,value\n60,end,,\n")
    assert_shows_only_on_a_terminal(labels, command.format(timeline=timeline), {})


@pytest.mark.slow
def test_work_on_a_cluster(tenon: Tenon, tmp_path: Path, iam_refusals: Callable[[], list[str]]) -> None:
    tenon.provision(1)
    for command, labels in {
        "status": ["Identifying the cluster", "Finding Tenon's table", "Reading the cluster: ", "Planning"],
        "history": ["Reading the history"],
        "doctor": ["Checking the installation"],
        "doctor --preflight lab": ["Checking the account"],
        "commitments": ["Reading the account's commitments"],
        f"record --for 2s --output-dir {tmp_path}": ["Reading the cluster", "Recording"],
        "release --yes": ["Looking for Tenon's taints"],
    }.items():
        assert_shows_only_on_a_terminal(labels, command, tenon.variables | {"TENON_TABLE": ""})
    wait_for("a pass to be recorded", lambda: tenon.run("tenon", "status").startswith("Running"))
    assert_shows(
        ["Checking what tick", "Verifying"], "verify --function tick --no-spot --timeout 1s -y", tenon.variables
    )
    assert_only_the_untagged_template_is_refused(iam_refusals())
    assert_shows(["Waiting for the nodes to end", "Releasing"], "uninstall --yes", tenon.variables)
