"""The devices of one node, and claims with the number of copies that kube-scheduler fits on it."""

from dataclasses import dataclass, field
from typing import Any

from checks.devices import claim_spec, device_class, wanted
from lab.common import Json

DRIVER, CLASS, EXTENDED = "chip.example.com", "chip", "example.com/chip"
CHIP_CLASS = device_class(CLASS, f"device.driver == '{DRIVER}'", extendedResourceName=EXTENDED)
_ATTRIBUTES, _MEMORY = f"device.attributes['{DRIVER}']", f"device.capacity['{DRIVER}'].memory"
_ROOT, _LINK = "example.com/root", f"{DRIVER}/link"


def _chip(index: int, model: str, memory: str, firmware: str, root: str, **more: Json) -> Json:
    attributes = {"index": {"int": index}, "model": {"string": model}, "firmware": {"version": firmware}}
    attributes |= {_ROOT: {"string": root}} | more
    return {"name": f"chip-{index}", "attributes": attributes, "capacity": {"memory": {"value": memory}}}


_CHIPS = [
    _chip(0, "Small", "16Gi", "1.9.0", "a"),
    _chip(1, "Small", "16Gi", "1.10.0", "b", link={"int": 1}),
    _chip(2, "Large X", "80Gi", "2.0.0-rc.1", "b", link={"int": 1}, ecc={"bool": True}),
    _chip(3, "Large Y", "80G", "2.0.0", "c", ecc={"bool": False}),
]


@dataclass(frozen=True)
class Case:
    fits: int
    claims: list[Json]  # of each pod
    slices: list[Json] = field(default_factory=lambda: [{"devices": _CHIPS}])  # their specs, which form one pool
    extended: int = 0  # how many of the class's extended resource each pod requests
    fits_more: bool = False  # no pod uses anything up


def _chips(*expressions: str, **more: Any) -> Json:
    return wanted(CLASS, *expressions, **more)


def _one(fits: int, *requests: Json | list[Json], on: list[Json] | None = None, **constraint: Any) -> Case:
    claim = claim_spec(*requests, constraints=[constraint] if constraint else [])
    return Case(fits, [claim], on) if on else Case(fits, [claim])


def _selecting(fits: int, expression: str) -> Case:
    return _one(fits, _chips(expression))


def _shared(**policy: Any) -> list[Json]:
    memory = {"value": "10Gi"} | ({"requestPolicy": policy} if policy else {})
    return [{"devices": [{"name": "shared", "allowMultipleAllocations": True, "capacity": {"memory": memory}}]}]


def _taking(memory: str) -> Json:
    return _chips(capacity={"requests": {"memory": memory}})


def _partition(name: str, memory: str) -> Json:
    consumes = [{"counterSet": "board", "counters": {"memory": {"value": memory}}}]
    return {"name": name, "attributes": {"part": {"string": name}}, "consumesCounters": consumes}


_LARGE = f"{_ATTRIBUTES}.model.startsWith('Large')"
_TWO_SLICES = [{"devices": _CHIPS[:2]}, {"devices": _CHIPS[2:]}]
_TAINTED = [
    {
        "devices": [
            {"name": "sound"},
            {"name": "hot", "taints": [{"key": "heat", "value": "high", "effect": "NoSchedule"}]},
            {"name": "broken", "taints": [{"key": "fault", "effect": "NoExecute"}]},
        ]
    }
]
_PARTITIONS = [
    {
        "sharedCounters": [{"name": "board", "counters": {"memory": {"value": "40Gi"}}}],
        "devices": [_partition("whole", "40Gi"), *(_partition(f"half-{n}", "20Gi") for n in range(3))],
    }
]
_WHOLE, _HALF = _chips(f"{_ATTRIBUTES}.part == 'whole'"), _chips(f"{_ATTRIBUTES}.part != 'whole'")

CASES = {
    "one": _one(4, _chips()),
    "count": _one(1, _chips(count=3)),
    "count-too-large": _one(0, _chips(count=5)),
    "two-claims": Case(2, [claim_spec(_chips()), claim_spec(_chips(_LARGE))]),
    "two-slices": _one(1, _chips(count=2), _chips(), on=_TWO_SLICES),
    "backtracking": _one(1, _chips(), _chips(f"{_ATTRIBUTES}.index == 0")),
    "all": _one(1, _chips(_LARGE, allocationMode="All")),
    "all-of-none": _one(0, _chips("false", allocationMode="All")),
    "all-and-one-more": _one(0, _chips(allocationMode="All"), _chips()),
    "first-available": _one(3, [_chips(_LARGE), _chips(count=2)]),
    "first-available-none": _one(0, [_chips("false"), _chips(count=5)]),
    "extended-resource": Case(2, [], extended=2),
    "quantity": _selecting(1, f"{_MEMORY}.compareTo(quantity('80Gi')) >= 0"),
    "quantity-equal": _selecting(2, f"{_MEMORY} == quantity('16384Mi')"),
    "quantity-sum": _selecting(2, f"{_MEMORY}.add(quantity('1Gi')).isLessThan(quantity('18Gi'))"),
    "quantity-integer": _selecting(1, f"{_MEMORY}.asInteger() == 80000000000"),
    "semver": _selecting(3, f"{_ATTRIBUTES}.firmware.isGreaterThan(semver('1.9.0'))"),
    "semver-prerelease": _selecting(3, f"{_ATTRIBUTES}.firmware.isLessThan(semver('2.0.0'))"),
    "semver-major": _selecting(2, f"{_ATTRIBUTES}.firmware.major() == 2"),
    "has": _selecting(1, f"has({_ATTRIBUTES}.ecc) && {_ATTRIBUTES}.ecc"),
    "has-in-unknown-domain": _selecting(4, "!has(device.attributes['other.example.com'].model)"),
    "in-map": _selecting(2, f"'link' in {_ATTRIBUTES}"),
    "in-list": _selecting(3, f"{_ATTRIBUTES}.model in ['Small', 'Large Y']"),
    "bind": _selecting(1, f"cel.bind(chip, {_ATTRIBUTES}, chip.index > 0 && chip.model == 'Small')"),
    "matches": _selecting(2, f"{_ATTRIBUTES}.model.matches('^Large [XY]$')"),
    "lower-ascii": _selecting(2, f"{_ATTRIBUTES}.model.lowerAscii().contains('large')"),
    "exists": _selecting(2, f"[0, 3].exists(n, n == {_ATTRIBUTES}.index)"),
    "optional": _selecting(3, f"{_ATTRIBUTES}.?ecc.orValue(true)"),
    "qualified-name": _selecting(2, "device.attributes['example.com'].root == 'b'"),
    "missing-attribute": _selecting(0, f"{_ATTRIBUTES}.ecc"),
    "error-absorbed": _selecting(0, f"{_ATTRIBUTES}.absent == 1 && false"),
    "error-outvoted": _selecting(4, f"{_ATTRIBUTES}.absent == 1 || true"),
    "match": _one(1, _chips(count=2), matchAttribute=_ROOT),
    "match-too-many": _one(0, _chips(count=3), matchAttribute=_ROOT),
    "match-needs-the-attribute": _one(2, _chips(), matchAttribute=_LINK),
    "match-some-requests": _one(1, _chips(), _chips(), _chips(), matchAttribute=_ROOT, requests=["r1", "r2"]),
    "distinct": _one(1, _chips(), _chips(), _chips(), distinctAttribute=_ROOT),
    "distinct-needs-the-attribute": _one(2, _chips(), distinctAttribute=_LINK),
    "admin-access": Case(2, [claim_spec(_chips(allocationMode="All", adminAccess=True))], fits_more=True),
    "taints": _one(1, _chips(), on=_TAINTED),
    "taint-tolerated": _one(2, _chips(tolerations=[{"key": "heat", "value": "high"}]), on=_TAINTED),
    "taint-other-value": _one(1, _chips(tolerations=[{"key": "heat", "value": "low"}]), on=_TAINTED),
    "taints-all-tolerated": _one(3, _chips(tolerations=[{"operator": "Exists"}]), on=_TAINTED),
    "counters": _one(2, _HALF, on=_PARTITIONS),
    "counters-overdrawn": _one(0, _WHOLE, _HALF, on=_PARTITIONS),
    "capacity": _one(3, _taking("3Gi"), on=_shared()),
    "capacity-whole-by-default": _one(1, _chips(), on=_shared()),
    "capacity-default": _one(2, _chips(), on=_shared(default="4Gi", validRange={"min": "1Gi"})),
    "capacity-step": _one(2, _taking("3Gi"), on=_shared(default="2Gi", validRange={"min": "2Gi", "step": "2Gi"})),
    "capacity-values": _one(2, _taking("2Gi"), on=_shared(default="1Gi", validValues=["1Gi", "5Gi"])),
    "capacity-over-max": _one(0, _taking("5Gi"), on=_shared(default="1Gi", validRange={"min": "1Gi", "max": "4Gi"})),
}

# The lab's kube-scheduler, 1.34.3, has bugs here that later releases fix. So only the plan is held to these.
SCHEDULER_BUGS = {
    # It compares the addresses of the attributes' values, and so finds them all distinct.
    "distinct-too-many": _one(0, *[_chips()] * 4, distinctAttribute=_ROOT),
    # For the Nth device of a request it checks the capacity of the slice's Nth device, and crashes if there is none.
    "capacity-of-unshared": _one(2, _taking("20Gi")),
    "count-across-slices": _one(1, _chips(count=3), on=_TWO_SLICES),
}
