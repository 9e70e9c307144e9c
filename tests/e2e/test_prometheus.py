"""The metrics in a real Prometheus, pushed and scraped, and the dashboard and the alerts on top of them."""

import json
import re
import time
from collections.abc import Iterator
from pathlib import Path

import pytest
import requests
import yaml

from e2e import gateway
from e2e.manifests import CAPACITY_TYPE, deployment, node_class, pool
from e2e.tenon import Tenon
from lab import prometheus, promtool
from lab.client import wait_for
from lab.cloud import account
from lab.common import Json
from lab.layout import ROOT
from lab.prometheus import Prometheus

MONITORING = ROOT / "infra/monitoring"
MANUAL = (ROOT / "docs/metrics.md").read_text()
ALERTS = yaml.safe_load((MONITORING / "alerts.yaml").read_text())["groups"][0]["rules"]
OFTEN = {"remote_write_interval_seconds": 5}


@pytest.fixture
def server(tmp_path: Path) -> Iterator[Prometheus]:
    with prometheus.running(tmp_path) as running:
        yield running


def query(server: Prometheus, expression: str) -> list[Json]:
    return server.query(expression, int(time.time()) + 1)


def total(server: Prometheus, selector: str) -> float | None:
    return next((float(each["value"][1]) for each in query(server, f"sum({selector})")), None)


def comes_to(server: Prometheus, selector: str, expected: float | None) -> None:
    wait_for(f"{selector} to be {expected}", lambda: total(server, selector) == expected, 120)


def names(server: Prometheus) -> set[str]:
    return {each["metric"]["__name__"] for each in query(server, '{__name__=~"(tenon|karpenter|operator)_.*"}')}


def panel_queries() -> dict[str, str]:
    """With Grafana's variables set to the lab's cluster and to all pools."""
    panels = json.loads((MONITORING / "dashboard.json").read_text())["panels"]
    targets = ((panel["title"], target) for panel in panels for target in panel.get("targets", ()))
    return {each["expr"].replace("$cluster", "lab").replace("$nodepool", ".*"): title for title, each in targets}


def test_the_alert_rules_are_valid_and_each_is_tested_and_has_a_runbook() -> None:
    for command in (("check", "rules", "alerts.yaml"), ("test", "rules", "alerts.test.yaml")):
        done = promtool.run(*command[:2], MONITORING / command[2])
        assert done.returncode == 0, done.stdout
    tested = set(re.findall(r"alertname: (\w+)", (MONITORING / "alerts.test.yaml").read_text()))
    assert tested == {rule["alert"] for rule in ALERTS}
    for rule in ALERTS:
        assert rule["annotations"]["runbook_url"] == f"docs/metrics.md#{rule['alert'].lower()}"
        assert f"\n### {rule['alert']}\n" in MANUAL


def test_pushed_metrics_outlive_a_process_and_fill_every_panel(tenon: Tenon, server: Prometheus) -> None:
    settings = OFTEN | {"remote_write_url": f"{server.url}/api/v1/write", "cloudwatch_by_pool": "true"}
    spot = pool(allow={CAPACITY_TYPE: ["spot"]}, limits={"cpu": "20"}, disruption={"consolidateAfter": "0s"})
    tenon.apply([node_class(), spot])
    tenon.start("watch", 2, **settings)
    comes_to(server, 'tenon_launches_total{cluster="lab", job="tenon", nodepool="test"}', 0)
    tenon.control("fault", action="CreateFleet", code="InternalError", status=500, times=1)
    tenon.apply([deployment(2)])
    first, _ = tenon.settle(2)
    comes_to(server, "karpenter_pods_startup_duration_seconds_count", 2)
    comes_to(server, f'karpenter_nodes_total_pod_requests{{node_name="{first["node"]}", resource_type="cpu"}}', 1.5)

    tenon.stop()
    stopped_at = time.time()
    tenon.start("watch", 2, **settings)
    comes_to(server, f"tenon_last_pass_timestamp_seconds > bool {stopped_at}", 1)
    tenon.control("interrupt", instance_id=first["id"])
    tenon.await_gone(first)
    tenon.settle(2)
    comes_to(server, "karpenter_nodeclaims_terminated_total", 1)
    tenon.scale(1)
    comes_to(server, 'tenon_terminations_total{reason="empty"}', 1)
    (last,) = tenon.settle(1)
    comes_to(server, 'count(karpenter_nodes_allocatable{resource_type="cpu"})', 1)

    assert total(server, 'karpenter_nodes_created_total{nodepool="test"}') == len(tenon.instances()) == 3
    assert total(server, "resets(karpenter_nodes_created_total[1h])") == 0
    assert total(server, 'tenon_launch_failures_total{reason="refused"}') == 1
    assert total(server, 'karpenter_cloudprovider_errors_total{method="Create"}') == 1
    assert total(server, 'karpenter_interruption_received_messages_total{message_type="spot_interrupted"}') == 1
    assert total(server, "karpenter_interruption_message_queue_duration_seconds_count")
    comes_to(server, 'karpenter_pods_state{phase="Running", ready="true", capacity_type="spot", name=""}', 1)
    assert total(server, "tenon_price_dollars_per_hour") == pytest.approx(last["price"], rel=1e-3)

    panels = panel_queries()
    assert len(panels) > 20
    wait_for("a second sample", lambda: query(server, "increase(karpenter_voluntary_disruption_decisions_total[5m])"))
    assert [title for expression, title in panels.items() if not query(server, expression)] == []
    for rule in ALERTS:
        assert set(re.findall(r"(?:tenon|karpenter)_\w+", rule["expr"])) <= names(server)
        assert not query(server, rule["expr"]) or rule["alert"] == "TenonLaunchesFailing"

    def has_line_by_pool() -> bool:
        lines = (line for line in tenon.home.log("tick").read_text().splitlines() if '"Reason":"interrupted"' in line)
        return any('"NodePool":"test"' in line and '"Terminations":1' in line for line in lines)

    wait_for("CloudWatch's line for the pool and the reason", has_line_by_pool, 120)


def test_requests_are_signed_for_amazons_service(tenon: Tenon, server: Prometheus) -> None:
    with gateway.running(server) as front:
        tenon.start("economy", 2, remote_write_url=front.url, remote_write_sigv4_region=gateway.REGION)
        comes_to(server, "karpenter_build_info", 1)


def test_a_refused_token_is_read_again_and_never_logged(tenon: Tenon, server: Prometheus) -> None:
    def store(token: str) -> None:
        name = account.PROMETHEUS_TOKEN_PARAMETER
        tenon.aws("ssm").put_parameter(Name=name, Value=token, Type="SecureString", Overwrite=True)

    log = tenon.home.log("tick")
    with gateway.running(server) as front:
        front.token = "second-secret"
        store("first-secret")
        parameter = account.PROMETHEUS_TOKEN_PARAMETER
        tenon.start(
            "watch", 2, remote_write_url=front.url, remote_write_token_parameter=parameter, log="trace", **OFTEN
        )
        wait_for("the refusal", lambda: log.exists() and "401: not accepted: Bearer ***" in log.read_text())
        store("second-secret\n")
        comes_to(server, "karpenter_build_info", 1)
    assert not re.search("(first|second)-secret", log.read_text())


def test_nodes_come_and_the_lease_passes_on_while_the_endpoint_hangs(tenon: Tenon, server: Prometheus) -> None:
    with gateway.running(server) as front:
        front.hangs = True
        tenon.start("watch", 2, remote_write_url=front.url, max_run_seconds=20, **OFTEN)
        wait_for("a push", lambda: front.requests)
        tenon.apply([node_class(), pool(), deployment(2)])
        tenon.settle(2)
        wait_for("two hand-overs", lambda: tenon.outcomes().count("handedOver") >= 2, 120)
        assert set(tenon.outcomes()) <= {"standby", "handedOver", "finished"}
        assert not names(server)


def test_a_scrape_has_the_series_of_a_push(tenon: Tenon, server: Prometheus, tmp_path: Path) -> None:
    limited, detail = deployment(2), "nodes,pods,offerings"
    limited["spec"]["template"]["spec"]["containers"][0]["resources"]["limits"] = {"memory": "1Gi"}
    tenon.apply([node_class(), pool(), limited])
    tenon.start("watch", 2, remote_write_url=f"{server.url}/api/v1/write", remote_write_detail=detail)
    tenon.settle(2)
    comes_to(server, 'operator_nodeclaim_status_condition_transitions_total{type="Initialized", status="True"}', 2)

    text = tenon.run("tenon", "metrics", "--detail", detail)
    families = re.findall(r"^# TYPE (\w+)", text, re.MULTILINE)
    assert [name for name in families if f"{re.sub(r'^(operator_[a-z0-9]+|[a-z]+)_', '', name)}`" not in MANUAL] == []
    findings = promtool.run("check", "metrics", stdin=text).stdout.splitlines()
    # Karpenter has gauges whose names end as only those of a histogram should.
    assert [line for line in findings if not re.match(r'(karpenter|operator)_\w+_count .*"_count" suffix', line)] == []

    with tenon.start_command("tenon", "metrics", "--listen", "127.0.0.1:0", "--detail", detail) as command:
        assert command.stdout
        (address,) = re.findall(r"http://([\d.:]+)/metrics", command.stdout.readline())
        (tmp_path / "scraper").mkdir()
        with prometheus.running(tmp_path / "scraper", target=address) as scraper:
            comes_to(scraper, "up", 1)
            wait_for("the same metrics in both", lambda: names(scraper) == names(server), 120)
            for selector, expected in {
                'karpenter_nodes_total_pod_limits{resource_type="memory", instance_cpu="2", managed="true"}': 2 * 2**30,
                'karpenter_pods_state{namespace="default", owner=~"/apis/apps/v1/.*/replicasets/app-.*"}': 2,
                'karpenter_cloudprovider_instance_type_cpu_cores{instance_type="m6i.large"}': 2,
                "karpenter_nodeclaims_created_total": 2,
            }.items():
                assert total(scraper, selector) == total(server, selector) == expected, selector

        http = requests.Session()
        http.trust_env = False
        assert http.get(f"http://{address}/", timeout=60).status_code == 404
        tenon.control("fault", action="Query", caller="user", code="AccessDeniedException", status=400)
        wait_for("a scrape to fail", lambda: http.get(f"http://{address}/metrics", timeout=60).status_code == 503)
        tenon.control("heal")
        assert http.get(f"http://{address}/metrics", timeout=60).ok
        with tenon.start_command("tenon", "metrics", "--listen", address) as second:
            assert f"cannot listen on {address}" in second.communicate()[0]
            assert second.returncode == 1
