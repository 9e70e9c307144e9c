"""Simulated DRA drivers: the ResourceSlice that a driver's pod publishes for its node.

The attributes and the PCIe layouts are those that Karpenter's AWS provider records from real nodes.
"""

import uuid
from dataclasses import dataclass

import orjson

from lab.cloud.ec2.instances import Instance
from lab.cloud.ec2.machines import TYPES
from lab.cluster.api import Api
from lab.common import Json, LabError

DRIVER = "lab.tenon.sh/dra-driver"
DEVICES = "lab.tenon.sh/dra-devices"
PUBLISH_SECONDS = "lab.tenon.sh/dra-publish-seconds"
NVIDIA, DRANET = "gpu.nvidia.com", "dra.net"
PCIE_ROOT = "resource.kubernetes.io/pcieRoot"
EFA = "Elastic Fabric Adapter (EFA)"


@dataclass(frozen=True)
class _Hardware:
    product: str
    architecture: str
    compute_capability: str
    memory: str
    gpus_per_root: int = 1
    efas_per_root: int = 0  # 0: they share no root with a GPU
    brand: str = "Nvidia"


_BY_TYPE_OR_FAMILY = {
    "g4dn": _Hardware("Tesla T4", "Turing", "7.5.0", "15Gi", 4, 1),
    "g4dn.metal": _Hardware("Tesla T4", "Turing", "7.5.0", "15Gi", 2),
    "g5": _Hardware("NVIDIA A10G", "Ampere", "8.6.0", "23028Mi", 8, 1),
    "g5g": _Hardware("NVIDIA T4G", "Turing", "7.5.0", "15Gi", 2),
    "g6": _Hardware("NVIDIA L4", "Ada Lovelace", "8.9.0", "23034Mi"),
    "gr6": _Hardware("NVIDIA L4", "Ada Lovelace", "8.9.0", "23034Mi"),
    "g6e": _Hardware("NVIDIA L40S", "Ada Lovelace", "8.9.0", "46068Mi"),
    "g6f": _Hardware("NVIDIA L4-3Q", "Ada Lovelace", "8.9.0", "3Gi", brand="NvidiaVWS"),
    "g6f.2xlarge": _Hardware("NVIDIA L4-6Q", "Ada Lovelace", "8.9.0", "6Gi", brand="NvidiaVWS"),
    "g6f.4xlarge": _Hardware("NVIDIA L4-12Q", "Ada Lovelace", "8.9.0", "12Gi", brand="NvidiaVWS"),
    "gr6f": _Hardware("NVIDIA L4-12Q", "Ada Lovelace", "8.9.0", "12Gi", brand="NvidiaVWS"),
    "p3dn": _Hardware("Tesla V100-SXM2-32GB", "Volta", "7.0.0", "32Gi", 8, 1, brand="Tesla"),
    "p4d": _Hardware("NVIDIA A100-SXM4-40GB", "Ampere", "8.0.0", "40320Mi", 2, 1),
    "p4de": _Hardware("NVIDIA A100-SXM4-80GB", "Ampere", "8.0.0", "80Gi", 2, 1),
    "p5": _Hardware("NVIDIA H100 80GB HBM3", "Hopper", "9.0.0", "81152Mi", 1, 4),
    "p5e": _Hardware("NVIDIA H200", "Hopper", "9.0.0", "140Gi", 1, 4),
    "p5en": _Hardware("NVIDIA H200", "Hopper", "9.0.0", "140Gi", 2, 4),
    "p6-b200": _Hardware("NVIDIA B200", "Blackwell", "10.0.0", "182784Mi", 2, 2),
    "p6-b300": _Hardware("NVIDIA B300 SXM6 AC", "Blackwell", "10.3.0", "268Gi", 1, 2),
}


async def publish(api: Api, instance: Instance, pod: Json) -> None:
    """Replaces what an earlier pod of the driver has published. The Node owns the slice, so both go together."""
    driver, node = pod["metadata"]["labels"][DRIVER], pod["spec"]["nodeName"]
    if not (devices := _devices(driver, instance, pod)):
        return
    uid = (await api.send("GET", f"/api/v1/nodes/{node}"))["metadata"]["uid"]
    name, owner = f"{node}-{driver}", {"apiVersion": "v1", "kind": "Node", "name": node, "uid": uid, "controller": True}
    pool = {"name": node, "generation": 1, "resourceSliceCount": 1}
    resource_slice = {
        "apiVersion": "resource.k8s.io/v1",
        "kind": "ResourceSlice",
        "metadata": {"name": name, "ownerReferences": [owner]},
        "spec": {"driver": driver, "nodeName": node, "pool": pool, "devices": devices},
    }
    path = f"/apis/resource.k8s.io/v1/resourceslices/{name}?fieldManager=lab"
    await api.insist("PATCH", path, resource_slice, "application/apply-patch+yaml")


def _devices(driver: str, instance: Instance, pod: Json) -> list[Json]:
    if driver == NVIDIA:
        return _gpus(instance)
    if driver == DRANET:
        return _interfaces(instance)
    try:
        return list(orjson.loads(pod["metadata"].get("annotations", {})[DEVICES]))
    except (KeyError, TypeError, ValueError) as error:
        raise LabError(f"{pod['metadata']['name']} needs a JSON list of devices in {DEVICES}: {error}") from None


def _hardware(instance: Instance) -> _Hardware | None:
    name = instance.description["InstanceType"]
    return _BY_TYPE_OR_FAMILY.get(name) or _BY_TYPE_OR_FAMILY.get(name.partition(".")[0])


def _strings(values: dict[str, str]) -> Json:
    return {name: {"string": value} for name, value in values.items()}


def _root(number: int) -> str:
    return f"pci0000:{0x44 + 0x11 * number:02x}"


def _gpus(instance: Instance) -> list[Json]:
    """Without the kernel's driver, which only the NVIDIA images have, no GPU is found."""
    hardware = _hardware(instance)
    if not hardware or instance.image.variant != "nvidia":
        return []
    versions = {
        "cudaComputeCapability": {"version": hardware.compute_capability},
        "driverVersion": {"version": "580.82.7"},
        "cudaDriverVersion": {"version": "13.0.0"},
    }
    model = {"type": "gpu", "productName": hardware.product, "brand": hardware.brand}
    model["architecture"] = hardware.architecture

    def gpu(index: int) -> Json:
        own = {"uuid": f"GPU-{uuid.uuid5(uuid.NAMESPACE_OID, f'{instance.id}/{index}')}"}
        own[PCIE_ROOT] = _root(index // hardware.gpus_per_root)
        capacity = {"memory": {"value": hardware.memory}}
        return {"name": f"gpu-{index}", "attributes": _strings(model | own) | versions, "capacity": capacity}

    # EC2 counts a fraction of a GPU as none.
    count = TYPES[instance.description["InstanceType"]]["GpuInfo"]["Gpus"][0]["Count"] or 1
    return [gpu(index) for index in range(count)]


def _interfaces(instance: Instance) -> list[Json]:
    """An ordinary interface, and the EFAs that the instance was launched with."""
    hardware = _hardware(instance)
    per_root = hardware.efas_per_root if hardware else 0
    attached = instance.specification.get("NetworkInterfaces", ())
    efas = sum(each.get("InterfaceType", "").startswith("efa") for each in attached)
    roots = [_root(index // per_root) if per_root else "pci0000:24" for index in range(efas)]
    return [
        _interface(0, "Elastic Network Adapter (ENA)", "pci0000:00"),
        *(_interface(bus, EFA, root) for bus, root in enumerate(roots, 1)),
    ]


def _interface(bus: int, device: str, root: str) -> Json:
    text = {
        "dra.net/pciAddress": f"0000:{bus:02x}:00.0",
        "dra.net/pciDevice": device,
        "dra.net/pciVendor": "Amazon.com, Inc.",
        PCIE_ROOT: root,
    }
    return {
        "name": f"pci-0000-{bus:02x}-00-0",
        "attributes": _strings(text) | {"dra.net/rdma": {"bool": device == EFA}},
    }
