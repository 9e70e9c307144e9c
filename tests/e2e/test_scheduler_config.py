"""The scheduler's configuration, where only the lab shows it: the selectors' watches, their RBAC, and EKS's answer."""

import json

from e2e.manifests import annotated, node_class, pool
from e2e.migration import TickLog
from e2e.tenon import Tenon
from e2e.test_discovery import run
from lab.client import wait_for
from lab.cloud.account import CLUSTER


def test_replicas_get_the_default_constraint_through_their_real_replica_set(tenon: Tenon) -> None:
    constraint = {"topologyKey": "topology.kubernetes.io/zone", "maxSkew": 1, "whenUnsatisfiable": "DoNotSchedule"}
    config = json.dumps({"podTopologySpread": {"defaultConstraints": [constraint]}})
    tenon.offer(3, node_class(), annotated(pool(), "spread", "off"))
    planned = run(tenon, "plan --cluster -o json", TENON_SCHEDULER_CONFIG=config)
    assert len({node["zone"] for node in json.loads(planned.stdout)["nodes"]}) == 3

    tenon.start(scheduler_config=config)
    assert len({each["zone"] for each in tenon.settle(3)}) == 3


def test_tick_reads_the_scoring_from_eks(tenon: Tenon) -> None:
    config = {"nodeResourcesFit": {"scoringStrategy": {"type": "MostAllocated"}}}
    tenon.control("amend", resource=CLUSTER, fields={"kubeSchedulerConfig": config})
    log = TickLog(tenon)
    tenon.start()
    assert log.wait("scheduler configuration read")["scoring"] == "MostAllocated"


def test_an_event_that_is_named_after_its_occasion_is_accepted(tenon: Tenon) -> None:
    tenon.apply([pool()])
    tenon.start()
    wait_for("the Event", lambda: any(each["reason"] == "NodeClassNotReady" for each in tenon.kubernetes.all("events")))
