"""`tenon history`, and `tenon explain node` for a node that is gone."""

import json

import pytest

from e2e.manifests import CAPACITY_TYPE, node_class, pool
from e2e.tenon import Tenon
from lab.client import wait_for
from lab.common import Json, LabError


def nodes(tenon: Tenon) -> list[Json]:
    return list(json.loads(tenon.run("tenon", "history", "-o", "json"))["nodes"])


def test_one_command_says_why_a_pod_was_restarted(tenon: Tenon) -> None:
    (instance,) = tenon.provision(1, node_class(), pool(allow={CAPACITY_TYPE: ["spot"]}))
    tenon.control("interrupt", instance_id=instance["id"])
    tenon.await_gone(instance)
    tenon.settle(1)
    wait_for("the new node's hold to end", lambda: nodes(tenon)[-1]["workloads"])

    gone, running = nodes(tenon)
    assert (gone["instanceId"], gone["running"], running["running"]) == (instance["id"], False, True)
    assert (gone["end"]["reason"], gone["instanceType"]) == ("Interrupted", instance["type"])
    assert gone["cost"] > 0
    (eviction,) = gone["evictions"]
    kind, workload = eviction["workload"].split()
    assert kind == "Deployment"

    text = tenon.run("tenon", "history", "--since", "1h", "--workload", workload)
    assert "Removal began (Interrupted): EC2 is taking the spot instance back" in text
    assert f"Evicted {eviction['pod']}" in text
    assert "2 nodes and 1 eviction since" in text
    for narrowing in (["--workload", "other"], ["--pool", "other"]):
        assert "No match among 2 nodes" in tenon.run("tenon", "history", *narrowing)

    explanation = tenon.run("tenon", "explain", "node", gone["nodeName"], "--cluster")
    assert "It lasted" in explanation
    assert explanation.strip() in text
    with pytest.raises(LabError, match="there is no node never"):
        tenon.run("tenon", "explain", "node", "never", "--cluster")
