"""kube-scheduler and `tenon plan` must fit the same number of pods on a node's devices.

Each case has a Node of its own, and one pod more than fits.
"""

import contextlib
import json
from collections import Counter
from collections.abc import Callable, Iterator

import pytest

from checks.devices import claiming_pod, extended_pod, resource, template
from e2e.device_cases import CASES, CHIP_CLASS, DRIVER, EXTENDED, SCHEDULER_BUGS, Case
from e2e.manifests import node_class, pool
from e2e.tenon import Tenon
from lab.bench.scenario import Scenario
from lab.client import condition, wait_for
from lab.common import Json, LabError

ADMIN_ACCESS = "resource.kubernetes.io/admin-access"
DEVICE_KINDS = "deviceclasses,resourceslices,resourceclaims,resourceclaimtemplates"


def _hardware(name: str, case: Case) -> Iterator[Json]:
    room = {"cpu": "8", "memory": "32Gi", "pods": "20"}
    status = {"capacity": room, "allocatable": room, "conditions": [{"type": "Ready", "status": "True"}]}
    yield {"apiVersion": "v1", "kind": "Node", "metadata": {"name": name, "labels": {"case": name}}, "status": status}
    for number, spec in enumerate(case.slices):
        devices = {"name": name, "generation": 1, "resourceSliceCount": len(case.slices)}
        yield resource(
            "ResourceSlice", f"{name}-{number}", spec | {"driver": DRIVER, "nodeName": name, "pool": devices}
        )


def _workload(name: str, case: Case) -> Iterator[Json]:
    templates = {f"{name}-{number}": spec for number, spec in enumerate(case.claims)}
    yield from (template(*each) for each in templates.items())
    for number in range(case.fits if case.fits_more else case.fits + 1):
        if case.extended:
            yield extended_pod(f"{name}-{number}", EXTENDED, case.extended, nodeSelector={"case": name})
        else:
            yield claiming_pod(f"{name}-{number}", *templates, nodeSelector={"case": name})


def _objects(make: Callable[[str, Case], Iterator[Json]], cases: dict[str, Case]) -> list[Json]:
    return [each for name, case in cases.items() for each in make(name, case)]


def _expected(cases: dict[str, Case]) -> dict[str, int]:
    return {name: case.fits for name, case in cases.items() if case.fits}


def _planned(tenon: Tenon, objects: list[Json]) -> dict[str, int]:
    plan = Scenario(objects).plan(tenon.home.bin / "tenon", tenon.home.prices)
    assert not plan["nodes"]
    return Counter(node["name"] for node in plan["keep"] for _ in node["newPods"])


def _scheduled(tenon: Tenon) -> dict[str, int] | None:
    """None until the scheduler has tried every pod."""
    pods = tenon.kubernetes.all("pods")
    if not all(condition(pod, "PodScheduled") for pod in pods):
        return None
    return Counter(pod["spec"]["nodeName"] for pod in pods if "nodeName" in pod["spec"])


@pytest.fixture
def admin_access(tenon: Tenon) -> Iterator[None]:
    tenon.run("kubectl", "label", "namespace", "default", f"{ADMIN_ACCESS}=true")
    yield
    tenon.run("kubectl", "label", "namespace", "default", f"{ADMIN_ACCESS}-")


@pytest.mark.usefixtures("admin_access")
def test_the_scheduler_fills_each_node_and_the_plan_then_finds_no_room(tenon: Tenon) -> None:
    tenon.apply([node_class(), pool(), CHIP_CLASS])
    tenon.run("kubectl", "create", "-f", "-", stdin="\n".join(map(json.dumps, _objects(_hardware, CASES))))
    tenon.run("kubectl", "taint", "nodes", "--all", "node.kubernetes.io/not-ready-")
    tenon.apply(_objects(_workload, CASES))
    with contextlib.suppress(LabError):  # the assertion shows which cases differ
        wait_for("the scheduler", lambda: _scheduled(tenon) == _expected(CASES))
    assert _scheduled(tenon) == _expected(CASES)

    dump = tenon.run("kubectl", "get", "-o", "json", f"nodes,pods,nodepools,ec2nodeclasses,{DEVICE_KINDS}")
    assert not _planned(tenon, json.loads(dump)["items"])


def test_the_plan_fills_each_node_as_the_scheduler_does(tenon: Tenon) -> None:
    cases = CASES | SCHEDULER_BUGS
    objects = [node_class(), pool(), CHIP_CLASS, *_objects(_hardware, cases), *_objects(_workload, cases)]
    assert _planned(tenon, objects) == _expected(cases)
