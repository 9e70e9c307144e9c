"""`cargo lab send`: gives a sample of `events/` to its function, as if it were about one of the lab's instances."""

import json
from pathlib import Path

from lab.client import Lab
from lab.cloud.account import FUNCTIONS
from lab.common import Json, LabError
from lab.tools import say

SAMPLE_INSTANCE = "i-0123456789abcdef0"


def send(lab: Lab, sample: Path, target: str | None) -> None:
    """Prints the function's answer."""
    function = sample.stem.partition("-")[0]
    if function not in FUNCTIONS:
        raise LabError(f"{sample.name} does not start with the name of a function: {', '.join(FUNCTIONS)}")
    try:
        text = sample.read_text()
        if not isinstance(json.loads(text), dict):
            raise LabError(f"{sample} is not a JSON object")
    except (OSError, ValueError) as error:
        raise LabError(f"cannot read {sample}: {error}") from error
    if SAMPLE_INSTANCE in text:
        instance = _instance(lab, target)
        text = text.replace(SAMPLE_INSTANCE, instance["id"])
        say(f"sending {sample.name} about {instance['id']}, the node {instance['node'] or 'that is starting'}")
    elif target:
        raise LabError(f"{sample.name} does not have the id {SAMPLE_INSTANCE}, so it cannot be about {target}")
    print(json.dumps(lab.invoke(function, json.loads(text))))


def _instance(lab: Lab, target: str | None) -> Json:
    running = sorted(lab.instances("running"), key=lambda each: each["launched"])
    for instance in running:
        if target is None or target in (instance["id"], instance["node"], instance["tags"].get("tenon.sh/claim")):
            return instance
    if not running:
        raise LabError("no instance is running; apply a pool and a workload first")
    raise LabError(f"{target} is no running instance, Node or NodeClaim; `kubectl get nodeclaims` lists them")
