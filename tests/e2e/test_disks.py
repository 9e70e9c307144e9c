import pytest

from e2e.manifests import annotated, deployment, node_class, pool
from e2e.tenon import Tenon


@pytest.mark.parametrize("alias", ["al2023@latest", "bottlerocket@latest"])
def test_a_pod_that_asks_for_400_gib_gets_a_node_with_such_a_disk(tenon: Tenon, alias: str) -> None:
    app = deployment(1)
    app["spec"]["template"]["spec"]["containers"][0]["resources"]["requests"]["ephemeral-storage"] = "400Gi"
    tenon.apply([annotated(node_class(amiSelectorTerms=[{"alias": alias}]), "max-disk-size", "1Ti"), pool(), app])
    tenon.start()
    assert len(tenon.settle(1)) == 1
    (node,) = tenon.kubernetes.all("nodes")
    assert node["metadata"]["labels"]["tenon.sh/grown-disk-gib"] == "448"
    assert node["status"]["capacity"]["ephemeral-storage"] == str(448 * 2**30)
