"""Reads the commands of a page of the manual, and runs them in a shell as its reader would."""

import re
import shutil
import subprocess
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from docs.markdown import Page
from lab import lifecycle, tools
from lab.layout import HOME, ROOT, Home
from lab.processes import own_environment

# What differs from run to run, and what stands for it.
_CHANCE = {
    r"\bhello-\w{8,10}-\w{5}\b": "POD",
    r"\bgeneral-\w{7}\b": "CLAIM",
    r"\bip(-\d+){4}\b": "NODE",
    r"\bi-[0-9a-f]{17}\b": "INSTANCE",
    r"\d{4}-\d\d-\d\d \d\d:\d\d:\d\d \S+": "TIME",
    r"\b(\d+[ms])+\b": "AGE",
    r" +": " ",
}
_END = "the command ended with status"


@dataclass
class Step:
    command: str
    output: list[str] | None  # None if the page does not show it


def steps(page: Path) -> list[Step]:
    """Each line of an `sh` block is a command. A `console` block has commands after `$`, each with its output."""
    found: list[Step] = []
    for language, block in Page(page).code_blocks():
        if language == "sh":
            found += [Step(line, None) for line in block.splitlines()]
        elif language == "console" and block.startswith("$ "):
            shown = (each.splitlines() for each in re.split(r"^\$ ", block, flags=re.MULTILINE)[1:])
            found += [Step(command, output) for command, *output in shown]
        else:
            raise ValueError(f"this block would not be run:\n{block}")
    return found


def _without_chance(lines: list[str]) -> list[str]:
    for pattern, name in _CHANCE.items():
        lines = [re.sub(pattern, name, line).strip() for line in lines]
    # Two functions act on a warning at once, so lines with a time can come in another order.
    timed = iter(sorted(line for line in lines if line.startswith("TIME")))
    return [next(timed) if line.startswith("TIME") else line for line in lines]


def agree(shown: list[str], printed: list[str]) -> bool:
    """A last line of `...` stands for the rest of the output."""
    if shown[-1:] == ["..."]:
        shown, printed = shown[:-1], printed[: len(shown) - 1]
    return _without_chance(shown) == _without_chance(printed)


def _second_checkout(directory: Path, home: Home) -> Path:
    """`cargo lab down` ends every lab of its checkout, and so would end those of other tests."""
    checkout = directory / "checkout"
    checkout.mkdir()
    # The lab finds its checkout from the real path of its own code, so that part is a copy.
    shutil.copytree(ROOT / "tests", checkout / "tests")
    for entry in ROOT.iterdir():
        if entry.name not in ("tests", ".lab", ".git", "target"):
            (checkout / entry.name).symlink_to(entry)
    home.path.mkdir(parents=True, exist_ok=True, mode=0o700)
    (checkout / ".lab").symlink_to(home.path)
    return checkout


@contextmanager
def readers_shell(directory: Path) -> Iterator[Callable[[str], tuple[int, list[str]]]]:
    """Gives a function that runs a command, and returns its status and both of its outputs."""
    home = Home(HOME.path / "tutorial")
    variables = own_environment() | {
        "TENON_LAB_BIN_DIR": str(tools.binaries()),
        "CARGO_TARGET_DIR": str(directory / "target"),
        "KUBECACHEDIR": str(directory / "kubectl"),
        # A page that forgot `. .lab/env` must not reach a real cluster.
        "KUBECONFIG": "/dev/null",
        "AWS_CONFIG_FILE": "/dev/null",
        "AWS_SHARED_CREDENTIALS_FILE": "/dev/null",
        "AWS_EC2_METADATA_DISABLED": "true",
    }
    pipe, checkout = subprocess.PIPE, _second_checkout(directory, home)
    with subprocess.Popen(
        ["bash"], cwd=checkout, env=variables, stdin=pipe, stdout=pipe, stderr=subprocess.STDOUT, text=True
    ) as shell:

        def run(command: str) -> tuple[int, list[str]]:
            print(f"{{ {command}\n}} </dev/null; echo {_END} $?", file=shell.stdin, flush=True)
            printed = ""
            for line in shell.stdout or ():
                text, ended, status = line.partition(_END)
                printed += text
                if ended:
                    return int(status), printed.splitlines()
            raise AssertionError(f"the shell ended at `{command}`:\n{printed}")

        try:
            # If this process is killed, the shell reads the end of its input and takes the lab with it.
            run("trap 'cargo lab down >/dev/null 2>&1' EXIT")
            yield run
        finally:
            shell.kill()
            lifecycle.down(home)
