"""ProvisioningRequests on a real API server: the status that Tenon writes, and the permissions that it needs."""

import json
from collections.abc import Iterator

import pytest

from e2e.manifests import deployment, node_class, pool
from e2e.tenon import Tenon
from lab.client import condition, wait_for
from lab.common import Json

ZONE = "topology.kubernetes.io/zone"
CRD = "provisioningrequests.autoscaling.x-k8s.io"


def definition() -> Json:
    """As strict about conditions as Kubernetes' own type is."""
    text, open_object = {"type": "string"}, {"type": "object", "x-kubernetes-preserve-unknown-fields": True}
    fields = {
        "type": text,
        "status": text | {"enum": ["True", "False", "Unknown"]},
        "reason": text | {"pattern": "^[A-Za-z]+$"},
        "message": text,
        "lastTransitionTime": text | {"format": "date-time"},
    }
    items = {
        "type": "object",
        "required": list(fields),
        "properties": fields | {"observedGeneration": {"type": "integer"}},
    }
    conditions = {
        "type": "array",
        "items": items,
        "x-kubernetes-list-type": "map",
        "x-kubernetes-list-map-keys": ["type"],
    }
    status = {"type": "object", "properties": {"conditions": conditions, "provisioningClassDetails": open_object}}
    schema = {"openAPIV3Schema": {"type": "object", "properties": {"spec": open_object, "status": status}}}
    version = {"name": "v1", "served": True, "storage": True, "schema": schema, "subresources": {"status": {}}}
    names = {"kind": "ProvisioningRequest", "plural": "provisioningrequests"}
    spec = {"group": "autoscaling.x-k8s.io", "scope": "Namespaced", "names": names, "versions": [version]}
    head = {"apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition", "metadata": {"name": CRD}}
    return head | {"spec": spec}


@pytest.fixture
def with_crd(tenon: Tenon) -> Iterator[Tenon]:
    tenon.apply([definition()])
    tenon.run("kubectl", "wait", "--for=condition=Established", f"crd/{CRD}")
    yield tenon
    tenon.stop()
    tenon.run("kubectl", "delete", f"crd/{CRD}")


def request(name: str, template: str, count: int) -> Json:
    spec = {
        "provisioningClassName": "best-effort-atomic-scale-up.autoscaling.x-k8s.io",
        "podSets": [{"podTemplateRef": {"name": template}, "count": count}],
    }
    head = {"apiVersion": "autoscaling.x-k8s.io/v1", "kind": "ProvisioningRequest", "metadata": {"name": name}}
    return head | {"spec": spec}


def gang(replicas: int) -> list[Json]:
    """A Deployment whose pods share a zone and consume a request for two of them, that request, and its template."""
    term = {"topologyKey": ZONE, "labelSelector": {"matchLabels": {"app": "app"}}}
    job = deployment(replicas, affinity={"podAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}})
    pods = job["spec"]["template"]
    pods["metadata"]["annotations"] = {"autoscaling.x-k8s.io/consume-provisioning-request": "train"}
    template = {"apiVersion": "v1", "kind": "PodTemplate", "metadata": {"name": "worker"}, "template": pods}
    return [job, template, request("train", "worker", 2)]


def await_reason(tenon: Tenon, name: str, kind: str, reason: str) -> Json:
    def reached() -> Json | None:
        found = tenon.kubernetes.send("GET", "provisioningrequests", name)
        return found if condition(found, kind).get("reason") == reason else None

    return wait_for(f"{kind} of {name} to be {reason}", reached)


def test_a_request_gets_its_nodes_and_keeps_them_for_its_pods(with_crd: Tenon) -> None:
    tenon = with_crd
    eager = pool(disruption={"consolidateAfter": "0s"})
    tenon.apply([node_class(), eager, *gang(0), request("broken", "typo", 1)])
    plan = json.loads(tenon.run("sh", "-c", "tenon plan --cluster -o json || test $? = 3"))
    placed = sorted(pod for node in plan["nodes"] for pod in node["pods"])
    assert placed == ["request:default/train-0", "request:default/train-1"]
    assert [left["pod"] for left in plan["unschedulable"]] == ["request:default/broken-0"]

    tenon.start()
    broken = await_reason(tenon, "broken", "Accepted", "PodTemplateNotFound")
    assert "default/typo" in condition(broken, "Accepted")["message"]
    status = await_reason(tenon, "train", "Provisioned", "CapacityIsProvisioned")["status"]
    booked = {node["metadata"]["name"]: node["metadata"]["labels"][ZONE] for node in tenon.kubernetes.all("nodes")}
    assert list(booked.values()) == [status["provisioningClassDetails"]["zone"]] * 2

    tenon.apply([deployment(1, "other")])
    tenon.settle(1)
    assert tenon.kubernetes.running_pods()[0]["spec"]["nodeName"] not in booked
    # Kueue would add this selector.
    in_zone = {"spec": {"nodeSelector": {ZONE: status["provisioningClassDetails"]["zone"]}}}
    tenon.kubernetes.send("PATCH", "deployments", "app", {"spec": {"template": in_zone}})
    tenon.scale(2)
    tenon.settle(3)
    await_reason(tenon, "train", "BookingExpired", "CapacityBookingConsumed")
    workers = [pod for pod in tenon.kubernetes.running_pods() if pod["metadata"]["labels"]["app"] == "app"]
    assert {pod["spec"]["nodeName"] for pod in workers} == set(booked)
    assert len(tenon.instances()) == 3


def test_under_a_role_without_requests_their_pods_are_ordinary_ones(with_crd: Tenon) -> None:
    tenon = with_crd
    role = json.loads(tenon.run("kubectl", "get", "clusterrole", "tenon", "-o", "json"))
    rules = [rule for rule in role["rules"] if "provisioningrequests" not in str(rule)]
    tenon.run("kubectl", "patch", "clusterrole", "tenon", "--type=merge", "-p", json.dumps({"rules": rules}))
    try:
        tenon.apply([node_class(), pool(), *gang(2)])
        tenon.start()
        tenon.settle(2)
        assert "status" not in tenon.kubernetes.send("GET", "provisioningrequests", "train")
    finally:
        tenon.stop()
        tenon.run(
            "kubectl", "patch", "clusterrole", "tenon", "--type=merge", "-p", json.dumps({"rules": role["rules"]})
        )
    denied = {each["objectRef"]["resource"] for each in tenon.audit.mark() if each["responseStatus"]["code"] == 403}
    assert denied == {"provisioningrequests"}
