"""A real Prometheus on loopback, holding what Tenon sends it or a past that the caller makes up.

conda-forge's package has no `promtool`, so the past goes in by remote write. Unlike a backfill, that can carry the
marker with which a scrape ends a series. Without it a series would linger in queries for five minutes.
"""

import contextlib
import ctypes
import json
import signal
import struct
import subprocess
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import requests

from lab import ports, tools
from lab.client import wait_for
from lab.common import Json, LabError
from lab.processes import own_environment

PACKAGES = ("prometheus==2.34.0",)
_STALE = struct.pack("<Q", 0x7FF0_0000_0000_0002)
# Prometheus refuses a sample that is an hour older than its newest.
_BATCH_SECONDS = 1800
_PR_SET_PDEATHSIG = 1


@dataclass(frozen=True)
class Series:
    name: str
    labels: Mapping[str, str]
    samples: Sequence[tuple[int, float | None]]
    """Unix seconds and values, in order of time. None is the first scrape that lacks the series."""


class Prometheus:
    def __init__(self, address: str) -> None:
        self.url, self._http = f"http://{address}", requests.Session()
        self._http.trust_env = False

    def is_ready(self) -> bool:
        try:
            return self._http.get(f"{self.url}/-/ready", timeout=60).ok
        except requests.ConnectionError:
            return False

    def write(self, past: Iterable[Series]) -> None:
        """Takes the whole past at once, since a later call could add nothing old."""
        batches: dict[int, bytearray] = defaultdict(bytearray)
        for series in past:
            pairs = sorted({"__name__": series.name, **series.labels}.items())
            labels = b"".join(_field(1, _field(1, name.encode()) + _field(2, value.encode())) for name, value in pairs)
            samples: dict[int, bytearray] = defaultdict(bytearray)
            for second, value in series.samples:
                samples[second // _BATCH_SECONDS] += _field(2, _sample(second, value))
            for batch, encoded in samples.items():
                batches[batch] += _field(1, labels + encoded)
        for _, request in sorted(batches.items()):
            self.post("write", _snappy(bytes(request)))

    def query(self, expression: str, second: int) -> list[Json]:
        return list(self.post("query", {"query": expression, "time": str(second)}).json()["data"]["result"])

    def post(self, endpoint: str, body: bytes | dict[str, str]) -> requests.Response:
        response = self._http.post(f"{self.url}/api/v1/{endpoint}", data=body, timeout=60)
        if not response.ok:
            raise LabError(f"Prometheus refused a {endpoint}: {response.text}")
        return response


@contextlib.contextmanager
def running(directory: Path, target: str | None = None) -> Iterator[Prometheus]:
    """Keeps its data and log in `directory`, and scrapes `target`. It ends with this process, even a killed one."""
    address, settings, log = f"127.0.0.1:{ports.reserve()}", directory / "prometheus.yml", directory / "prometheus.log"
    job = {"job_name": "tenon", "scrape_interval": "15s", "static_configs": [{"targets": [target]}]}
    settings.write_text(json.dumps({"scrape_configs": [job] if target else []}))
    command = [
        str(tools.conda(PACKAGES) / "prometheus"),
        f"--config.file={settings}",
        f"--storage.tsdb.path={directory / 'data'}",
        f"--web.listen-address={address}",
        "--web.enable-remote-write-receiver",
    ]
    prctl, server = ctypes.CDLL(None).prctl, Prometheus(address)
    with log.open("wb") as output:
        process = subprocess.Popen(
            command,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            env=own_environment(),
            preexec_fn=lambda: prctl(_PR_SET_PDEATHSIG, signal.SIGKILL),
        )
    try:
        wait_for("Prometheus to be ready", lambda: process.poll() is not None or server.is_ready())
        if process.returncode is not None:
            raise LabError(f"Prometheus exited with status {process.returncode}: {log.read_text()[-1000:]}")
        yield server
    finally:
        process.kill()
        process.wait()


def _varint(number: int) -> bytes:
    encoded = bytearray()
    while number > 0x7F:
        encoded.append(number & 0x7F | 0x80)
        number >>= 7
    return bytes([*encoded, number])


def _field(number: int, content: bytes) -> bytes:
    """A protobuf field that holds text or a message."""
    return _varint(number << 3 | 2) + _varint(len(content)) + content


def _sample(second: int, value: float | None) -> bytes:
    """Field 1 is a double, and field 2 the time in milliseconds."""
    return b"\x09" + (_STALE if value is None else struct.pack("<d", value)) + b"\x10" + _varint(second * 1000)


def _snappy(content: bytes) -> bytes:
    """A Snappy block that compresses nothing: one literal, with a length of four bytes."""
    return _varint(len(content)) + b"\xfc" + struct.pack("<I", len(content) - 1) + content
