"""Nodes for pods with ResourceClaims, which the real kube-scheduler allocates from the simulated drivers' slices."""

from checks.devices import (
    EFAS,
    GPU_BESIDE_EFA,
    GPUS,
    allocated,
    claim_spec,
    claiming_pod,
    device_class,
    driver,
    extended_pod,
    resource,
    template,
    wanted,
)
from e2e.manifests import INSTANCE_TYPE, deployment, node_class, pool
from e2e.tenon import Tenon
from lab.client import condition, wait_for
from lab.cluster.drivers import DRANET, NVIDIA, PCIE_ROOT
from lab.cluster.resources import DEVICE_PLUGINS
from lab.common import Json
from lab.layout import ROOT

# From the cheapest: no GPU, a T4, an L4 and an L40S.
TYPES = ["m6i.large", "g4dn.xlarge", "g6.xlarge", "g6e.xlarge"]


def without_device_plugins(types: list[str]) -> list[Json]:
    nodes = pool(allow={INSTANCE_TYPE: types})
    nodes["spec"]["template"]["metadata"] = {"labels": {DEVICE_PLUGINS: "none"}}
    return [node_class(), nodes]


def launched(tenon: Tenon) -> list[str]:
    """The type of every instance so far, those that have ended too."""
    return [each["type"] for each in tenon.instances()]


def complaints(tenon: Tenon, pod: str) -> str:
    events = (each for each in tenon.kubernetes.all("events") if each["involvedObject"]["name"] == pod)
    own = (each for each in events if each["source"].get("component") == "tenon")
    return "\n".join(each["message"] for each in own if each["reason"] == "FailedScheduling")


def test_a_selector_picks_the_type_and_late_slices_cause_no_second_launch(tenon: Tenon) -> None:
    large = wanted(NVIDIA, f"device.capacity['{NVIDIA}'].memory.isGreaterThan(quantity('40Gi'))")
    tenon.apply([*without_device_plugins(TYPES), GPUS, driver(NVIDIA, seconds=3600)])
    tenon.apply([template("large", claim_spec(large)), claiming_pod("a", "large"), claiming_pod("b", "large")])
    tenon.start()

    def waiting_for_slices() -> bool:
        reasons = [condition(each, "Initialized").get("reason") for each in tenon.kubernetes.all("nodeclaims")]
        return reasons == ["DevicesNotPublished"] * 2

    wait_for("two NodeClaims that wait for their slices", waiting_for_slices)
    tenon.await_ticks(3)
    assert waiting_for_slices()
    tenon.apply([driver(NVIDIA)])
    tenon.settle(4)
    assert launched(tenon) == ["g6e.xlarge"] * 2
    assert [gpu["productName"] for (gpu,) in allocated(tenon)] == [{"string": "NVIDIA L40S"}] * 2


def test_a_bad_claim_is_named_and_holds_up_no_other_pod(tenon: Tenon) -> None:
    # The API server refuses a selector that does not compile, so this one fails only when it is evaluated.
    claims = {
        "misspelt": wanted(NVIDIA, f"device.attributes['{NVIDIA}'].prodcutName == 'Tesla T4'"),
        "classless": wanted("absent.example.com"),
        "good": wanted(NVIDIA),
    }
    tenon.apply([*without_device_plugins(TYPES), GPUS, driver(NVIDIA)])
    tenon.apply(template(name, claim_spec(request)) for name, request in claims.items())
    tenon.apply(claiming_pod(name, name) for name in claims)
    tenon.start()
    tenon.settle(2)
    assert "good" in {pod["metadata"]["name"] for pod in tenon.kubernetes.running_pods()}
    assert "prodcutName" in wait_for("an Event on the selector", lambda: complaints(tenon, "misspelt"))
    assert "absent.example.com" in wait_for("an Event on the class", lambda: complaints(tenon, "classless"))
    assert launched(tenon) == ["g4dn.xlarge"]


def test_pods_that_share_a_claim_get_one_node(tenon: Tenon) -> None:
    tenon.apply([*without_device_plugins(TYPES), GPUS, driver(NVIDIA)])
    tenon.apply([resource("ResourceClaim", "one", claim_spec(wanted(NVIDIA)))])
    tenon.apply(claiming_pod(name, shared="one") for name in "ab")
    tenon.start()
    tenon.settle(3)
    assert launched(tenon) == ["g4dn.xlarge"]
    assert len(tenon.kubernetes.send("GET", "resourceclaims", "one")["status"]["reservedFor"]) == 2


def test_a_device_class_serves_an_extended_resource_that_the_node_lacks(tenon: Tenon) -> None:
    tenon.apply([*without_device_plugins(TYPES), GPUS, driver(NVIDIA), extended_pod("a", "nvidia.com/gpu")])
    tenon.start()
    tenon.settle(2)
    assert launched(tenon) == ["g4dn.xlarge"]
    assert "nvidia.com/gpu" not in tenon.kubernetes.all("nodes")[0]["status"]["allocatable"]
    assert len(allocated(tenon)) == 1, "a pod that Tenon binds by itself gets no device"


def test_a_gpu_and_an_efa_on_one_pcie_root_come_from_zero(tenon: Tenon) -> None:
    # The cheaper type has both too, but on different roots.
    tenon.apply([*without_device_plugins(["g6.8xlarge", "p5.48xlarge"]), GPUS, EFAS, driver(NVIDIA), driver(DRANET)])
    tenon.apply([template("pair", GPU_BESIDE_EFA), *(claiming_pod(f"rank-{number}", "pair") for number in range(8))])
    tenon.start()
    tenon.settle(10)
    assert launched(tenon) == ["p5.48xlarge"]
    assert len({efa[PCIE_ROOT]["string"] for _, efa in allocated(tenon)}) == 8


def test_an_unknown_driver_is_remembered_after_its_only_node_has_gone(tenon: Tenon) -> None:
    name, devices = "fpga.example.com", [{"name": "fpga-0", "attributes": {"model": {"string": "x1"}}}]
    request = wanted(name, f"device.attributes['{name}'].model == 'x1'")
    tenon.apply([node_class(), pool(), driver(name, devices), device_class(name, f"device.driver == '{name}'")])
    # The pool would otherwise choose c6a.large, which is cheaper.
    tenon.apply([template("fpga", claim_spec(request)), deployment(1, nodeSelector={INSTANCE_TYPE: "m6i.large"})])
    tenon.start()
    (first,) = tenon.settle(2)
    wait_for("the slice", lambda: tenon.kubernetes.all("resourceslices"))
    tenon.await_ticks(2)

    tenon.scale(0)
    wait_for("only the driver", lambda: len(tenon.kubernetes.all("pods")) == 1)
    tenon.kubernetes.send("DELETE", "nodeclaims", first["tags"]["tenon.sh/claim"])
    tenon.await_gone(first)
    wait_for("the slice to go", lambda: not tenon.kubernetes.all("resourceslices"))
    tenon.stop()  # the next process knows only what is in the table

    tenon.apply([claiming_pod("a", "fpga")])
    tenon.start()
    tenon.settle(2)
    assert launched(tenon) == ["m6i.large"] * 2
    assert allocated(tenon) == [[devices[0]["attributes"]]]


def test_the_example_runs_on_the_example_pool(tenon: Tenon) -> None:
    files = ("tests/lab/nvidia-driver.yaml", "examples/pools/gpu.yaml", "examples/workloads/gpu-claim.yaml")
    tenon.run("kubectl", "apply", *(f"--filename={ROOT / name}" for name in files))
    tenon.start()
    tenon.settle(4)
    assert len(launched(tenon)) == len(allocated(tenon)) == 2
