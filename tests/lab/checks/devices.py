"""Drivers, classes and claims for tests of dynamic resource allocation."""

import json
from typing import Any

from lab.client import Lab
from lab.cluster.drivers import DEVICES, DRANET, DRIVER, EFA, NVIDIA, PCIE_ROOT, PUBLISH_SECONDS
from lab.common import Json

EFA_CLASS = "efa.networking.k8s.aws"


def resource(kind: str, name: str, spec: Json) -> Json:
    return {"apiVersion": "resource.k8s.io/v1", "kind": kind, "metadata": {"name": name}, "spec": spec}


def driver(name: str, devices: list[Json] | None = None, seconds: float = 1) -> Json:
    """Like the real ones, it does not tolerate Tenon's hold."""
    annotations = {PUBLISH_SECONDS: str(seconds)} | ({DEVICES: json.dumps(devices)} if devices else {})
    metadata = {"labels": {DRIVER: name}, "annotations": annotations}
    template = {"metadata": metadata, "spec": {"containers": [{"name": "driver", "image": "none"}]}}
    # A change reaches every node at once.
    strategy = {"rollingUpdate": {"maxUnavailable": "100%"}}
    spec = {"selector": {"matchLabels": {DRIVER: name}}, "template": template, "updateStrategy": strategy}
    return {"apiVersion": "apps/v1", "kind": "DaemonSet", "metadata": {"name": name}, "spec": spec}


def _selectors(expressions: tuple[str, ...]) -> Json:
    return {"selectors": [{"cel": {"expression": each}} for each in expressions]} if expressions else {}


def device_class(name: str, *expressions: str, **spec: Any) -> Json:
    return resource("DeviceClass", name, _selectors(expressions) | spec)


def wanted(class_name: str, *expressions: str, **more: Any) -> Json:
    """The body of a request or of one of its alternatives."""
    return {"deviceClassName": class_name} | _selectors(expressions) | more


def claim_spec(*requests: Json | list[Json], constraints: list[Json] | None = None) -> Json:
    """The requests are named r0, r1 and so on. A list stands for alternatives, in order of preference."""

    def request(body: Json | list[Json]) -> Json:
        if isinstance(body, dict):
            return {"exactly": body}
        return {"firstAvailable": [each | {"name": f"choice{number}"} for number, each in enumerate(body)]}

    named = [request(body) | {"name": f"r{number}"} for number, body in enumerate(requests)]
    return {"devices": {"requests": named, "constraints": constraints or []}}


def template(name: str, spec: Json) -> Json:
    return resource("ResourceClaimTemplate", name, {"spec": spec})


def claiming_pod(name: str, *templates: str, shared: str | None = None, **spec: Any) -> Json:
    claims = [{"name": each, "resourceClaimTemplateName": each} for each in templates]
    claims += [{"name": shared, "resourceClaimName": shared}] if shared else []
    resources = {"requests": {"cpu": "100m"}, "claims": [{"name": each["name"]} for each in claims]}
    spec = {"containers": [{"name": "main", "image": "none", "resources": resources}], "resourceClaims": claims} | spec
    return {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name}, "spec": spec}


def extended_pod(name: str, extended_resource: str, count: int = 1, **spec: Any) -> Json:
    pod = claiming_pod(name, **spec)
    pod["spec"]["containers"][0]["resources"]["limits"] = {extended_resource: str(count)}
    return pod


def allocated(lab: Lab) -> list[list[Json]]:
    """The attributes of the devices of each ResourceClaim that has some."""
    slices = [each["spec"] for each in lab.kubernetes.all("resourceslices")]
    published = {(s["driver"], s["pool"]["name"], d["name"]): d["attributes"] for s in slices for d in s["devices"]}
    allocations = filter(None, (each["status"].get("allocation") for each in lab.kubernetes.all("resourceclaims")))
    return [
        [published[r["driver"], r["pool"], r["device"]] for r in each["devices"]["results"]] for each in allocations
    ]


GPUS = device_class(
    NVIDIA,
    f"device.driver == '{NVIDIA}' && device.attributes['{NVIDIA}'].type == 'gpu'",
    extendedResourceName="nvidia.com/gpu",
)
EFAS = device_class(EFA_CLASS, f"device.driver == '{DRANET}' &&\ndevice.attributes['{DRANET}'].pciDevice == '{EFA}'\n")
GPU_BESIDE_EFA = claim_spec(wanted(NVIDIA), wanted(EFA_CLASS), constraints=[{"matchAttribute": PCIE_ROOT}])
