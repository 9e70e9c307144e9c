import json
from pathlib import Path

import pytest

from e2e.tenon import Tenon
from lab import samples
from lab.client import wait_for
from lab.cloud.moto import RULES
from lab.common import LabError
from lab.layout import ROOT

SAMPLES = sorted((ROOT / "events").glob("*.json"))


def test_every_sample_works_with_cargo_lambda_invoke(tenon: Tenon) -> None:
    tenon.start("once", every=None)
    address = ["-A", tenon.variables["LAB_LAMBDA_ADDRESS"], "-P", tenon.variables["LAB_LAMBDA_PORT"]]
    for sample in SAMPLES:
        function = sample.stem.partition("-")[0]
        response = json.loads(tenon.run("cargo", "lambda", "invoke", function, "--data-file", sample, *address))
        assert not (response or {}).get("batchItemFailures"), sample
    assert {each["function"] for each in tenon.invocations.where()} == {"tick", "catalog", "interruption"}
    assert all("response" in each for each in tenon.invocations.where())


# The reason of the Event that each sample causes.
EFFECTS = {
    "interruption-rebalance": "SpotRebalanceRecommendation",
    "interruption-reservation": "CapacityReservationInstanceInterrupted",
    "interruption-scheduled-change": "ScheduledChange",
    "interruption-spot-warning": "SpotInterrupted",
    "interruption-sqs": "SpotInterrupted",
    "interruption-state-change": "InstanceStopping",
}


@pytest.mark.slow
def test_each_notice_acts_on_the_instance_that_it_is_sent_about(tenon: Tenon) -> None:
    notices = [sample for sample in SAMPLES if sample.stem.startswith("interruption")]
    bystander, *instances = tenon.provision(len(notices) + 1)
    for number, (sample, instance) in enumerate(zip(notices, instances, strict=True)):
        names = (instance["id"], instance["node"], instance["tags"]["tenon.sh/claim"])
        samples.send(tenon, sample, names[number % len(names)])

    def have_acted() -> bool:
        told = {(each["involvedObject"]["name"], each["reason"]) for each in tenon.kubernetes.all("events")}
        return all(
            (each["node"], EFFECTS[sample.stem]) in told for sample, each in zip(notices, instances, strict=True)
        )

    wait_for("an Event for each notice", have_acted)
    rebalanced, *ended = instances
    for instance in ended:
        tenon.await_gone(instance)
    assert {bystander["id"], rebalanced["id"]} <= {each["id"] for each in tenon.settle(len(notices) + 1)}


def test_a_sample_that_cannot_be_sent_says_why(tenon: Tenon, tmp_path: Path) -> None:
    warning, broken = ROOT / "events/interruption-spot-warning.json", tmp_path / "tick.json"
    broken.write_text("{")
    cases = [
        (warning, None, "no instance is running"),
        (ROOT / "events/tick.json", "node", "cannot be about node"),
        (ROOT / "README.md", None, "does not start with the name of a function"),
        (broken, None, "cannot read"),
    ]
    for sample, target, cause in cases:
        with pytest.raises(LabError, match=cause):
            samples.send(tenon, sample, target)
    assert not tenon.invocations.where()
    tenon.provision(1)
    with pytest.raises(LabError, match="absent is no running instance"):
        samples.send(tenon, warning, "absent")


def test_every_rule_has_a_sample() -> None:
    events = [json.loads(sample.read_text()) for sample in SAMPLES]
    assert set(RULES.values()) <= {(event.get("source"), event.get("detail-type")) for event in events}
