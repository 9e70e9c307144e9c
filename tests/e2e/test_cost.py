"""`tenon cost` on a running cluster."""

import json

import pytest

from e2e.manifests import disruption_budget, node_class, pool
from e2e.tenon import Tenon
from lab.client import wait_for


def test_a_running_cluster_is_costed_and_its_spent_budget_named(tenon: Tenon) -> None:
    (instance,) = tenon.provision(1, node_class(), pool(), disruption_budget(1))
    tenon.stop()
    wait_for("the budget's status", lambda: tenon.kubernetes.all("poddisruptionbudgets")[0]["status"]["currentHealthy"])
    cost = json.loads(tenon.run("tenon", "cost", "--cluster", "--by", "workload", "-o", "json"))
    plan = json.loads(tenon.run("tenon", "plan", "--cluster", "-o", "json"))

    full_price = plan["clusterPricePerHour"]["before"] + plan["clusterExtrasPerHour"]["before"]
    assert cost["total"]["costPerMonth"] == pytest.approx(full_price * 730, abs=0.006)
    assert not cost["pricesAreEstimates"]
    (row,) = (row for row in cost["rows"] if row["kind"] == "pods")
    assert (row["name"], row["pods"], row["cpu"]) == ("Deployment default/app", 1, 1.5)
    assert 0 < row["costPerMonth"] < cost["total"]["costPerMonth"]
    held = {each["obstacles"][0]["object"]: each["nodes"] for each in cost["savings"]["findings"]}
    assert held["PodDisruptionBudget default/app"] == [instance["node"]]
