"""A running lab as tests, the demo and benchmarks see it."""

import base64
import json
import os
import subprocess
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from datetime import datetime
from pathlib import Path
from typing import Any, TypeVar
from unittest import mock

import boto3
import requests
from botocore.config import Config

from lab.common import Json, LabError
from lab.functions.triggers import scheduled_event
from lab.layout import Home
from lab.processes import own_environment

T = TypeVar("T")

_GROUPS = {
    "apps/v1": ("deployments", "daemonsets", "statefulsets", "replicasets"),
    "batch/v1": ("jobs",),
    "policy/v1": ("poddisruptionbudgets",),
    "coordination.k8s.io/v1": ("leases",),
    "autoscaling.x-k8s.io/v1beta1": ("capacitybuffers",),
    "resource.k8s.io/v1": ("deviceclasses", "resourceslices", "resourceclaims", "resourceclaimtemplates"),
    "autoscaling.x-k8s.io/v1": ("provisioningrequests",),
    "karpenter.sh/v1": ("nodepools", "nodeclaims"),
    "karpenter.k8s.aws/v1": ("ec2nodeclasses",),
}
_CLUSTER_SCOPED = ("nodes", "nodeclaims", "nodepools", "ec2nodeclasses", "deviceclasses", "resourceslices")
_WRITES = ("create", "update", "patch", "delete", "deletecollection")


def wait_for(what: str, probe: Callable[[], T | None], seconds: float = 60) -> T:
    """The first true value of `probe`."""
    deadline = time.monotonic() + seconds
    while not (value := probe()):
        if time.monotonic() > deadline:
            raise LabError(f"waited {seconds:g} s for {what}")
        time.sleep(0.25)
    return value


def condition(resource: Json, kind: str) -> Json:
    return next((each for each in resource.get("status", {}).get("conditions", ()) if each["type"] == kind), {})


def audit_time(entry: Json) -> float:
    return datetime.fromisoformat(entry["requestReceivedTimestamp"]).timestamp()


class Record:
    """The entries that a file of JSON lines has gained since the last mark."""

    def __init__(self, path: Path) -> None:
        self._path, self._offset = path, 0
        self._entries: list[Json] = []

    def mark(self) -> list[Json]:
        """Returns the entries before the new mark."""
        entries = self.where()
        self._entries.clear()
        return entries

    def where(self, **fields: Any) -> list[Json]:
        if self._path.exists():
            with self._path.open("rb") as file:
                file.seek(self._offset)
                lines = [line for line in file if line.endswith(b"\n")]
            self._offset += sum(map(len, lines))
            self._entries += map(json.loads, lines)
        return [entry for entry in self._entries if all(entry.get(name) == value for name, value in fields.items())]


def _session() -> requests.Session:
    session = requests.Session()
    session.trust_env = False
    return session


class Kubernetes:
    """As the cluster's administrator, in the namespace `default` unless another is given."""

    def __init__(self, home: Home) -> None:
        config = json.loads(home.kubeconfig.read_text())
        cluster, authority = config["clusters"][0]["cluster"], home.data / "authority.crt"
        authority.write_bytes(base64.b64decode(cluster["certificate-authority-data"]))
        self.server, self.http = cluster["server"], _session()
        self.http.verify = str(authority)
        self.http.headers["Authorization"] = f"Bearer {config['users'][0]['user']['token']}"

    def send(
        self, method: str, kind: str, name: str = "", body: Json | None = None, namespace: str = "default"
    ) -> Json:
        """An object that is not there reads as empty."""
        group = next((f"apis/{group}" for group, kinds in _GROUPS.items() if kind in kinds), "api/v1")
        scope = "" if kind in _CLUSTER_SCOPED else f"namespaces/{namespace}/"
        content_type = "application/merge-patch+json" if method == "PATCH" else "application/json"
        url = f"{self.server}/{group}/{scope}{kind}/{name}".rstrip("/")
        response = self.http.request(method, url, json=body, headers={"Content-Type": content_type}, timeout=60)
        if response.status_code == 404 and method != "POST":
            return {}
        if not response.ok:
            raise LabError(f"{method} {url}: {response.text}")
        return dict(response.json())

    def all(self, kind: str) -> list[Json]:
        return list(self.send("GET", kind).get("items", ()))

    def names(self, kind: str) -> set[str]:
        return {each["metadata"]["name"] for each in self.all(kind)}

    def running_pods(self) -> list[Json]:
        pods = (pod for pod in self.all("pods") if "deletionTimestamp" not in pod["metadata"])
        return [pod for pod in pods if pod["status"]["phase"] == "Running"]

    def wipe(self) -> None:
        """Removes workloads, nodes, devices and Karpenter's kinds, overriding finalizers."""
        workloads = (*_GROUPS["apps/v1"], "jobs", "poddisruptionbudgets", "pods", "capacitybuffers", "podtemplates")
        kinds = (*workloads, "resourceclaims", "resourceclaimtemplates", *_CLUSTER_SCOPED, "events")
        now = {"gracePeriodSeconds": 0, "propagationPolicy": "Background"}

        def gone() -> bool:
            left = {kind: found for kind in kinds if (found := self.all(kind))}
            for kind, resources in left.items():
                for held in (each["metadata"] for each in resources if each["metadata"].get("finalizers")):
                    self.send("PATCH", kind, held["name"], {"metadata": {"finalizers": None}})
                self.send("DELETE", kind, body=now)
            return not left

        wait_for("an empty cluster", gone)


class Lab:
    def __init__(self, home: Home) -> None:
        self.home, self.kubernetes = home, Kubernetes(home)
        self.variables: dict[str, str] = json.loads(home.exports.read_text())
        self.calls, self.audit, self.invocations = map(Record, (home.aws_calls, home.audit, home.invocations))
        self._endpoint, self._http = self.variables["AWS_ENDPOINT_URL"], _session()
        self._clients: dict[str, Any] = {}

    def control(self, command: str, /, **arguments: Any) -> Any:
        response = self._http.post(f"{self._endpoint}/_lab/{command}", json=arguments, timeout=60)
        if not response.ok:
            raise LabError(f"{command}: {response.text}")
        return response.json()

    def instances(self, *states: str) -> list[Json]:
        return [each for each in self.control("instances") if not states or each["state"] in states]

    def aws(self, service: str) -> Any:
        """A boto3 client that does not retry."""
        if service not in self._clients:
            with mock.patch.dict(os.environ, own_environment() | self.variables, clear=True):
                config = Config(retries={"total_max_attempts": 1}, read_timeout=900, proxies={})
                self._clients[service] = boto3.Session().client(service, config=config)
        return self._clients[service]

    def _environment(self) -> dict[str, str]:
        path, cache = f"{self.home.bin}{os.pathsep}{os.environ['PATH']}", str(self.home.data / "kubectl")
        return own_environment() | self.variables | {"PATH": path, "KUBECACHEDIR": cache}

    @contextmanager
    def start_command(self, *command: str | Path) -> Iterator[subprocess.Popen[str]]:
        """Like `run`, but in the background and with both outputs in one pipe. It is killed when the block ends."""
        env, pipe = self._environment(), subprocess.PIPE
        with subprocess.Popen(command, env=env, stdout=pipe, stderr=subprocess.STDOUT, text=True) as process:
            try:
                yield process
            finally:
                process.kill()

    def run(self, *command: str | Path, stdin: str | None = None) -> str:
        """Runs a command as a shell that has read `.lab/env` would."""
        done = subprocess.run(command, env=self._environment(), input=stdin, text=True, capture_output=True)
        if done.returncode:
            raise LabError(f"`{' '.join(map(str, command))}` failed: {done.stderr}{done.stdout}")
        return done.stdout

    def apply(self, documents: Iterable[Json]) -> None:
        listing = {"apiVersion": "v1", "kind": "List", "items": list(documents)}
        self.run("kubectl", "apply", "--server-side", "-f", "-", stdin=json.dumps(listing))

    def invoke(self, function: str, event: Json | None = None) -> Any:
        """The function's response; its error is raised. The event defaults to that of its schedule."""
        url = f"{self._endpoint}/2015-03-31/functions/{function}/invocations"
        response = _session().post(url, json=event or scheduled_event(function), timeout=900)
        if not response.ok or "X-Amz-Function-Error" in response.headers:
            raise LabError(f"{function} failed: {response.text}")
        return response.json()

    def wake(self, function: str) -> None:
        """Delivers a scheduled event without waiting for the outcome."""
        payload = json.dumps(scheduled_event(function))
        self.aws("lambda").invoke(FunctionName=function, InvocationType="Event", Payload=payload)

    def table(self) -> list[Json]:
        pages = self.aws("dynamodb").get_paginator("scan").paginate(TableName=self.variables["TENON_TABLE"])
        return [item for page in pages for item in page["Items"]]

    def fleet_calls(self) -> list[Json]:
        return [call for call in self.calls.where(action="CreateFleet") if not call["parameters"].get("DryRun")]

    def evictions(self) -> list[Json]:
        return [each for each in self.audit.where() if each.get("objectRef", {}).get("subresource") == "eviction"]

    def kubernetes_writes(self, user: str) -> list[str]:
        """Those of every user whose name starts so: `tenon` covers both functions."""
        entries = (each for each in self.audit.where() if each["user"].get("username", "").startswith(user))
        return [f"{each['verb']} {each['requestURI']}" for each in entries if each["verb"] in _WRITES]
