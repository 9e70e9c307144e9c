"""Prometheus's checker of rules and metrics. conda-forge does not have it, so it comes from Debian's package."""

import fcntl
import subprocess
import tempfile
from pathlib import Path

from lab import tools
from lab.common import LabError
from lab.layout import CACHE

_PROGRAM = CACHE / "promtool"


def install() -> Path:
    """Takes the one program out of the package. That needs no root, and installs no service."""
    CACHE.mkdir(parents=True, exist_ok=True)
    with _PROGRAM.with_suffix(".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not _PROGRAM.exists():
            tools.say(f"taking promtool from the distribution's package into {_PROGRAM} (once)")
            with tempfile.TemporaryDirectory(dir=CACHE) as directory:
                _unpack(Path(directory)).replace(_PROGRAM)
    return _PROGRAM


def _unpack(directory: Path) -> Path:
    (directory / "lists/partial").mkdir(parents=True)
    apt = ["apt-get", "-qq", f"-oDir::State::Lists={directory / 'lists'}", f"-oDir::Cache={directory}"]
    try:
        subprocess.run([*apt, "update"], check=True)
        # Debian 12 has it in the server's package, and later releases in one of its own.
        subprocess.run(
            [*apt, "download", "?or(?exact-name(prometheus),?exact-name(promtool))"], cwd=directory, check=True
        )
        for package in directory.glob("*.deb"):
            subprocess.run(["dpkg-deb", "--extract", package, directory], check=True)
    except (OSError, subprocess.CalledProcessError) as error:
        raise LabError(f"cannot get promtool with apt-get: {error}. Put a copy at {_PROGRAM}") from error
    return directory / "usr/bin/promtool"


def run(*arguments: str | Path, stdin: str = "") -> subprocess.CompletedProcess[str]:
    """Both of its outputs are in `stdout`."""
    command = [install(), *arguments]
    return subprocess.run(command, input=stdin, text=True, stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
