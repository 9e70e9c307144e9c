"""Quantities, what a pod asks for, and what a machine has to give. Amounts are thousandths of a unit."""

import math
import re
from collections import Counter
from fractions import Fraction
from functools import lru_cache

from lab.cloud.ec2.instances import Instance
from lab.cloud.ec2.machines import TYPES
from lab.cluster.userdata import Boot
from lab.common import Json

DEVICE_PLUGINS = "lab.tenon.sh/device-plugins"
_SUFFIXES = (
    {"n": Fraction(1, 10**9), "u": Fraction(1, 10**6), "m": Fraction(1, 1000), "": Fraction(1)}
    | {letter: Fraction(1000**power) for power, letter in enumerate("kMGTPE", 1)}
    | {f"{letter}i": Fraction(1024**power) for power, letter in enumerate("KMGTPE", 1)}
)
_ONE, _MIB, _GIB = 1000, 1000 * 2**20, 1000 * 2**30
_DATA_DISKS = {"bottlerocket": ("/dev/xvdb", 20), "windows": ("/dev/sda1", 50)}


@lru_cache(maxsize=4096)
def amount(quantity: str) -> int:
    parsed = re.fullmatch(r"([+-]?[\d.]+(?:[eE][+-]?\d+)?)([a-zA-Z]*)", quantity)
    if not parsed or parsed[2] not in _SUFFIXES:
        raise ValueError(f"{quantity} is not a quantity")
    return math.ceil(Fraction(parsed[1]) * _SUFFIXES[parsed[2]] * _ONE)


def amounts(quantities: Json) -> Counter[str]:
    return Counter({name: amount(str(quantity)) for name, quantity in quantities.items()})


def quantities(resources: Counter[str]) -> dict[str, str]:
    def spell(name: str, value: int) -> str:
        if name == "cpu":
            return f"{value}m"
        return f"{value // (1024 * _ONE)}Ki" if name == "memory" else str(value // _ONE)

    return {name: spell(name, value) for name, value in resources.items()}


def pod_requests(spec: Json) -> Counter[str]:
    def of(holder: Json) -> Counter[str]:
        return amounts(holder.get("resources", {}).get("requests", {}))

    running: Counter[str] = Counter()
    starting: Counter[str] = Counter()
    for container in spec.get("initContainers", ()):
        starting |= running + of(container)
        if container.get("restartPolicy") == "Always":
            running += of(container)
    for container in spec["containers"]:
        running += of(container)
    return Counter({**(running | starting), **of(spec)}) + amounts(spec.get("overhead", {})) + Counter(pods=_ONE)


def capacity(instance: Instance, boot: Boot) -> Counter[str]:
    machine, family = TYPES[instance.description["InstanceType"]], instance.image.family
    cores = machine["VCpuInfo"]["DefaultVCpus"]
    memory = machine["MemoryInfo"]["SizeInMiB"] - (64 if instance.image.architecture == "arm64" else 0)
    pods = boot.kubelet.get("maxPods") or (110 if family in ("talos", "windows") else _eni_pods(machine))
    total = Counter(
        {
            "cpu": cores * _ONE,
            # The hypervisor and the kernel take a share, a smaller one of a larger machine.
            "memory": (memory - int(min(memory * 0.075, 200 + memory * 0.03))) * _MIB,
            "pods": min(pods, boot.kubelet.get("podsPerCore", 0) * cores or pods) * _ONE,
            "ephemeral-storage": _storage(instance, machine, boot),
        }
    )
    if boot.labels.get(DEVICE_PLUGINS) == "none":
        return total
    return total + Counter({name: count * _ONE for name, count in _devices(instance, machine).items()})


def allocatable(instance: Instance, boot: Boot, total: Counter[str]) -> Counter[str]:
    machine, family = TYPES[instance.description["InstanceType"]], instance.image.family
    pods = total["pods"] // _ONE if family in ("bottlerocket", "windows") else _eni_pods(machine)
    cores = total["cpu"] // _ONE
    cpu = sum((60, 10, 5, 5)[:cores]) + int(2.5 * max(0, cores - 4))
    kube = {"cpu": f"{cpu}m", "memory": f"{255 + 11 * pods}Mi", "ephemeral-storage": "1Gi"}
    system: Json = {}
    if family == "talos":
        kube, system = {}, {"cpu": "50m", "memory": "192Mi", "ephemeral-storage": "256Mi"}
    left = total - amounts(kube | boot.kubelet.get("kubeReserved", {}))
    left -= amounts(system | boot.kubelet.get("systemReserved", {}))
    eviction = {"memory.available": "100Mi", "nodefs.available": "10%"} | boot.kubelet.get("evictionHard", {})
    for name, signal in (("memory", "memory.available"), ("ephemeral-storage", "nodefs.available")):
        threshold = eviction[signal]
        share = Fraction(threshold[:-1]) % 100 / 100 if threshold.endswith("%") else None
        left[name] = max(0, left[name] - (amount(threshold) if share is None else int(total[name] * share)))
    return left


def _eni_pods(machine: Json) -> int:
    network = machine["NetworkInfo"]
    interfaces = network["NetworkCards"][network["DefaultNetworkCardIndex"]]["MaximumNetworkInterfaces"]
    return int(interfaces * (network["Ipv4AddressesPerInterface"] - 1) + 2)


def _storage(instance: Instance, machine: Json, boot: Boot) -> int:
    if boot.raid0 and "InstanceStorageInfo" in machine:
        return int(machine["InstanceStorageInfo"]["TotalSizeInGB"] * 10**9 * _ONE)
    device, size = _DATA_DISKS.get(instance.image.family, ("/dev/xvda", 20))
    for mapping in instance.specification.get("BlockDeviceMappings", ()):
        if mapping.get("DeviceName") == device:
            size = mapping.get("Ebs", {}).get("VolumeSize", size)
    return size * _GIB


def _devices(instance: Instance, machine: Json) -> Counter[str]:
    """What device plugins would advertise, given an image with the drivers."""
    devices: Counter[str] = Counter()
    family, variant = instance.image.family, instance.image.variant
    for gpu in machine.get("GpuInfo", {}).get("Gpus", ()):
        if variant == "nvidia" and gpu["Manufacturer"] == "NVIDIA":
            devices["nvidia.com/gpu"] += gpu["Count"]
    if variant == "neuron" or family == "bottlerocket" or (family, variant) == ("al2", "nvidia"):
        for chip in machine.get("NeuronInfo", {}).get("NeuronDevices", ()):
            devices["aws.amazon.com/neuron"] += chip["Count"]
            devices["aws.amazon.com/neuroncore"] += chip["Count"] * chip["CoreInfo"]["Count"]
    interfaces = instance.specification.get("NetworkInterfaces", ())
    devices["vpc.amazonaws.com/efa"] = sum(each.get("InterfaceType", "").startswith("efa") for each in interfaces)
    if family == "windows":
        devices["vpc.amazonaws.com/PrivateIPv4Address"] = machine["NetworkInfo"]["Ipv4AddressesPerInterface"] - 1
    return devices
