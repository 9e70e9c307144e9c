from functools import partial

import pytest

from e2e.manifests import INSTANCE_TYPE, deployment, node_class, pool
from e2e.tenon import Tenon
from lab.client import condition, wait_for
from lab.layout import ROOT


def test_the_demo_pods_get_nodes(tenon: Tenon) -> None:
    tenon.run(
        "kubectl", "apply", "-f", ROOT / "examples/workloads/web.yaml", "-f", ROOT / "examples/pools/general.yaml"
    )
    tenon.start()
    instances = tenon.settle(10)

    claims = tenon.kubernetes.names("nodeclaims")
    assert claims <= tenon.recorded_claims()
    assert len({each["zone"] for each in instances}) == 3
    for instance in instances:
        assert instance["tags"].items() >= {"tenon.sh/cluster": "lab", "karpenter.sh/nodepool": "general"}.items()
        assert instance["type"] in tenon.run("kubectl", "get", "nodeclaim", instance["tags"]["tenon.sh/claim"])
    for node in tenon.kubernetes.all("nodes"):
        assert node["metadata"]["labels"]["karpenter.sh/initialized"] == "true"
    wait_for("the holds to lift", lambda: not any(n["spec"].get("taints") for n in tenon.kubernetes.all("nodes")))
    wait_for("the launch events", lambda: {e["nodeClaim"] for e in tenon.published("Tenon Node Launched")} >= claims)


@pytest.mark.parametrize(("placement", "binds"), [("bind", True), ("scheduler", False)])
def test_placement_says_who_binds(tenon: Tenon, placement: str, binds: bool) -> None:
    assert len(tenon.provision(2, placement=placement)) == 2
    assert any("/binding" in write for write in tenon.kubernetes_writes("tenon")) == binds


def test_a_pod_that_fits_a_booting_node_launches_no_other(tenon: Tenon) -> None:
    tenon.control("knobs", boot_delay=6)
    tenon.offer(1)
    tenon.start()
    wait_for("the launch", tenon.instances)
    tenon.apply([deployment(1, name="small", cpu="100m")])
    tenon.settle(2)
    assert len(tenon.instances()) == 1


def test_a_pool_stops_at_its_limit(tenon: Tenon) -> None:
    tenon.offer(4, node_class(), pool(limits={"cpu": "4"}))
    tenon.start()
    tenon.settle(2)
    tenon.await_ticks(2)
    assert len(tenon.instances()) == 2


def test_an_invalid_object_says_why_and_stops_nothing_else(tenon: Tenon) -> None:
    lost = node_class("lost", subnetSelectorTerms=[{"tags": {"no": "such-subnet"}}])
    broken = [lost, pool("on-lost", "lost", weight=90), pool("no-class", "absent", weight=80)]
    (instance,) = tenon.provision(1, node_class(), pool(), *broken)
    assert instance["tags"]["karpenter.sh/nodepool"] == "test"

    def failure(kind: str, name: str, check: str) -> str:
        def message() -> str | None:
            found = condition(tenon.kubernetes.send("GET", kind, name), check)
            return str(found["message"]) if found.get("status") == "False" else None

        return wait_for(f"{check}=False on {name}", message)

    assert "subnet" in failure("ec2nodeclasses", "lost", "SubnetsReady").lower()
    assert "absent" in failure("nodepools", "no-class", "Ready")
    assert "lost" in failure("nodepools", "on-lost", "Ready")


@pytest.mark.slow
def test_a_settled_cluster_causes_no_writes(tenon: Tenon) -> None:
    tenon.provision(3, node_class(), pool(allow={INSTANCE_TYPE: ["m6i.large", "m6i.xlarge"]}), max_run_seconds=15)
    claims = partial(tenon.kubernetes.all, "nodeclaims")
    wait_for("each claim to say why it stays", lambda: all(condition(claim, "Consolidatable") for claim in claims()))

    def told() -> set[str]:
        events = tenon.kubernetes.all("events")
        return {event["involvedObject"].get("uid") for event in events if event.get("reason") == "Unconsolidatable"}

    staying = {each["metadata"]["uid"] for each in claims() + tenon.kubernetes.all("nodes")}
    wait_for("the Events that follow those conditions", lambda: staying <= told())
    assert tenon.kubernetes_writes("tenon")
    tenon.audit.mark()
    tenon.await_ticks(3)
    tenon.start("once", every=1)  # nor does a new process, which remembers nothing
    tenon.invocations.mark()
    wait_for("two whole passes", lambda: tenon.outcomes().count("finished") >= 2)
    assert tenon.kubernetes_writes("tenon") == []
