"""`cargo lab test`: every test of the project."""

import os
import subprocess
import sys

import pytest

from lab import infra_tools, isolation, prometheus, promtool, tools
from lab.common import LabError
from lab.layout import ROOT
from lab.peer import Peer

_DIRECTORIES = {
    "lab": "tests/lab/checks",
    "e2e": "tests/e2e",
    "deploy": "tests/deploy",
    "kubelet": "tests/kubelet",
    "docs": "tests/docs",
}
PARTS = ("rust", *_DIRECTORIES)


def run(parts: list[str], pytest_arguments: list[str]) -> None:
    if unknown := [part for part in parts if part not in PARTS]:
        raise LabError(f"no tests named {unknown[0]}; there are {', '.join(PARTS)}")
    parts = parts or list(PARTS)
    if "rust" in parts:
        tools.run(["cargo", "test", "--workspace"])
    if {"e2e", "deploy", "kubelet"} & set(parts):
        os.environ["TENON_LAB_BIN_DIR"] = str(tools.binaries(tools.CONTRACT))
    if "e2e" in parts and Peer.from_environment():
        if "kubelet" in parts:
            _test_kubelet_apart(pytest_arguments)
            parts = [part for part in parts if part != "kubelet"]
        _isolate(parts)
    elif "e2e" in parts:
        pytest_arguments = [f"--numprocesses={_labs()}", "--dist=loadgroup", *pytest_arguments]
    directories = [str(ROOT / directory) for part, directory in _DIRECTORIES.items() if part in parts]
    # In this process, so that an interrupt reaches the fixture that takes the lab down.
    if directories and pytest.main([*directories, *pytest_arguments]) != pytest.ExitCode.OK:
        raise LabError("the tests did not pass")


def _labs() -> int:
    """How many labs run tests at once. Tests mostly wait, so a core serves several."""
    return min(3 * len(os.sched_getaffinity(0)), 8)


def _test_kubelet_apart(pytest_arguments: list[str]) -> None:
    """A real kubelet cannot run inside the peer's namespaces."""
    command = [sys.executable, "-m", "pytest", str(ROOT / _DIRECTORIES["kubelet"]), *pytest_arguments]
    if subprocess.call(command) not in (pytest.ExitCode.OK, pytest.ExitCode.NO_TESTS_COLLECTED):
        raise LabError("the tests did not pass")


def _isolate(parts: list[str]) -> None:
    tools.conda(tools.KUBERNETES)
    tools.conda((infra_tools.OPENTOFU,))
    tools.conda(prometheus.PACKAGES)
    promtool.install()
    if "deploy" in parts:
        infra_tools.install()
    isolation.enter()


def lint() -> None:
    for check in (["ruff", "format", "--check"], ["ruff", "check"], ["mypy"]):
        tools.run([sys.executable, "-m", *check])
