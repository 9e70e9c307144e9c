"""The scale benchmark copies one real node, so Tenon must put all of its pods on one."""

from e2e.tenon import Tenon
from lab.bench import manifests
from lab.bench.copies import PODS_PER_NODE, Copies
from lab.bench.scale import one_full_node
from lab.client import wait_for


def test_the_pods_of_the_scale_benchmark_get_one_node_that_can_be_copied(tenon: Tenon) -> None:
    tenon.apply([manifests.CLASS, *one_full_node()])
    wait_for("the pods", lambda: len(tenon.kubernetes.all("pods")) == PODS_PER_NODE)
    tenon.start()
    assert len(tenon.settle(PODS_PER_NODE)) == 1
    nodes, _ = Copies(tenon, 3).page("nodes", 0, 10)
    assert len(set(nodes)) == 3
