"""How `tenon` finds the table of a cluster, and that it never takes another's."""

import io
import json
import subprocess
import zipfile
from collections.abc import Callable, Iterator
from pathlib import Path

import pytest

from e2e.manifests import node_class, pool
from e2e.tenon import Tenon
from lab import tools
from lab.client import wait_for
from lab.cloud.account import ACCOUNT, KUBECONFIG_PARAMETER, NODE_ROLE, TABLE
from lab.cloud.ec2.images import TALOS_AMI_ID
from lab.common import Json
from lab.processes import own_environment

NO_REGION = {"AWS_REGION": None, "AWS_DEFAULT_REGION": None}
Install = Callable[..., None]


def run(lab: Tenon, command: str, stdin: str = "", **changes: str | None) -> subprocess.CompletedProcess[str]:
    """Without TENON_TABLE. A variable that is None is unset."""
    variables = own_environment() | lab.variables | {"TENON_TABLE": None} | changes
    env = {name: value for name, value in variables.items() if value is not None}
    arguments = [str(tools.binaries() / "tenon"), *command.split()]
    return subprocess.run(arguments, env=env, input=stdin, text=True, capture_output=True)


def directive(lab: Tenon, table: str = TABLE) -> str | None:
    item = lab.aws("dynamodb").get_item(TableName=table, Key={"pk": {"S": "directive"}, "sk": {"S": "given"}})
    return str(json.loads(item["Item"]["body"]["S"])["directive"]) if "Item" in item else None


def assert_refused(done: subprocess.CompletedProcess[str], *causes: str) -> None:
    assert (done.returncode, done.stdout) == (2, ""), done.stderr
    assert all(cause in done.stderr for cause in causes), done.stderr


@pytest.fixture
def install(tenon: Tenon) -> Iterator[Install]:
    """Adds another installation to the account: a table with these items, and a function that names it."""
    names, package = [], io.BytesIO()
    with zipfile.ZipFile(package, "w") as archive:
        archive.writestr("bootstrap", "")

    def add(name: str, items: list[Json], **variables: str) -> None:
        names.append(name)
        like = tenon.aws("dynamodb").describe_table(TableName=TABLE)["Table"]
        schema = {key: like[key] for key in ("KeySchema", "AttributeDefinitions")}
        tenon.aws("dynamodb").create_table(TableName=name, BillingMode="PAY_PER_REQUEST", **schema)
        for item in items:
            tenon.aws("dynamodb").put_item(TableName=name, Item=item)
        tenon.aws("lambda").create_function(
            FunctionName=name,
            Runtime="provided.al2023",
            Handler="bootstrap",
            Role=f"arn:aws:iam::{ACCOUNT}:role/{NODE_ROLE}",
            Code={"ZipFile": package.getvalue()},
            Environment={"Variables": {"TENON_TABLE": name} | variables},
        )

    yield add
    for name in names:
        tenon.aws("dynamodb").delete_table(TableName=name)
        tenon.aws("lambda").delete_function(FunctionName=name)


def test_an_empty_eks_cluster_is_told_by_its_endpoint_and_not_by_a_name(tenon: Tenon, install: Install) -> None:
    install("tenon-lab", [], TENON_CLUSTER="lab-green")
    assert run(tenon, "pause --context lab").stdout.startswith(f"{TABLE} pauses")
    assert (directive(tenon), directive(tenon, "tenon-lab")) == ("Pause", None)
    assert json.loads(run(tenon, "status -o json").stdout)["directive"] == "Pause"
    assert f"ok    Table {TABLE}: 0 claims" in run(tenon, "doctor").stdout

    # To the command line, this is an account with another cluster of the same name.
    tenon.control("amend", resource="lab", fields={"endpoint": "https://127.0.0.1:1"})
    for command in ("resume --context lab", "uninstall --yes", "status", "history", "history --context lab"):
        assert_refused(run(tenon, command), "its EKS cluster lab has another endpoint", "Give --table and --region")
    assert "FAIL  Table: not checked: cannot tell which table" in run(tenon, "doctor").stdout
    assert directive(tenon) == "Pause"


@pytest.mark.slow
def test_talos_is_told_by_its_nodes_which_give_the_region_too(tenon: Tenon, install: Install, tmp_path: Path) -> None:
    tenon.control("knobs", provider_id_delay=None)
    tenon.start(every=None, kubeconfig_parameter=KUBECONFIG_PARAMETER)
    assert_refused(run(tenon, "status"), "without EKS, and the cluster has no node", "Give --table")

    talos = node_class(amiFamily="Custom", amiSelectorTerms=[{"id": TALOS_AMI_ID}])
    (instance,) = tenon.provision(1, talos, pool(), kubeconfig_parameter=KUBECONFIG_PARAMETER)
    # So it looks from a cluster that was restored from a backup: the same instance, under another Node.
    (entry,) = (item for item in tenon.table() if item["pk"]["S"] == "instance")
    body = json.dumps(json.loads(entry["body"]["S"]) | {"nodeUid": "another"})
    install("original", [entry | {"body": {"S": body}}], TENON_CLUSTER="lab", TENON_KUBECONFIG_PARAMETER="/original")

    (profile := tmp_path / "config").write_text("[default]\nregion = eu-west-1\n")
    for command, config in (
        ("status", "/dev/null"),
        ("status", str(profile)),
        (f"status --table {TABLE}", "/dev/null"),
    ):
        done = run(tenon, command, "", AWS_CONFIG_FILE=config, **NO_REGION)
        assert "1 node, $" in done.stdout, done.stderr

    tenon.kubernetes.send("DELETE", "nodes", instance["node"])
    tenon.await_gone(instance)
    tenon.settle(1)
    assert instance["id"] in run(tenon, "history").stdout
    assert instance["id"] in run(tenon, f"explain node {instance['node']} --cluster", "", **NO_REGION).stdout

    wait_for("a pass to be recorded", lambda: run(tenon, "status").stdout.startswith("Running"))
    assert "Uninstalled" in run(tenon, "uninstall --yes").stdout
    assert not tenon.instances("running")
    assert directive(tenon, "original") is None


def test_two_installations_of_one_cluster_are_not_chosen_between(tenon: Tenon, install: Install) -> None:
    install("trial", [], TENON_CLUSTER="lab", TENON_DRY_RUN="true")
    assert_refused(run(tenon, "pause --yes"), f"several installations serve it: {TABLE}, trial")
    assert run(tenon, "pause --context lab --table trial").returncode == 0
    assert (directive(tenon), directive(tenon, "trial")) == (None, "Pause")


def test_a_pause_of_the_current_context_asks_first(tenon: Tenon) -> None:
    declined = run(tenon, "pause", "no\n")
    assert f"your current context, lab: the table {TABLE} in us-east-1" in declined.stdout
    assert (declined.returncode, directive(tenon)) == (1, None)
    assert (run(tenon, "pause", "yes\n").returncode, directive(tenon)) == (0, "Pause")
    assert (run(tenon, "resume").returncode, directive(tenon)) == (1, "Pause")
    assert (run(tenon, "resume --yes").returncode, directive(tenon)) == (0, "Run")


def test_a_named_table_wins_unless_a_named_cluster_contradicts_it(tenon: Tenon, install: Install) -> None:
    install("other", [], TENON_CLUSTER="other")
    assert_refused(run(tenon, "pause --context lab", TENON_TABLE="other"), "other may not belong", f"is {TABLE}")
    assert (directive(tenon), directive(tenon, "other")) == (None, None)

    tenon.calls.mark()
    assert run(tenon, "pause", TENON_TABLE="other", KUBECONFIG="/dev/null").returncode == 0
    assert json.loads(run(tenon, "status -o json --table other").stdout)["directive"] == "Pause"
    assert {call["service"] for call in tenon.calls.where(caller="user")} == {"dynamodb"}
    assert directive(tenon) is None


def test_what_is_lacking_is_named(tenon: Tenon) -> None:
    assert_refused(run(tenon, "pause --yes", KUBECONFIG="/dev/null"), "kubeconfig", "Give --table")
    assert_refused(run(tenon, "status", "", **NO_REGION), "--region: is required")
    for action, permission in (("DescribeCluster", "eks:DescribeCluster"), ("ListFunctions", "lambda:ListFunctions")):
        tenon.control("fault", action=action, code="AccessDeniedException", status=403)
        assert_refused(run(tenon, "status"), permission, "Give --table")


def test_a_plan_takes_the_tables_prices_only_where_tenon_has_been(tenon: Tenon) -> None:
    def is_estimated(done: subprocess.CompletedProcess[str]) -> bool:
        return bool(json.loads(done.stdout)["pricesAreEstimates"])

    tenon.offer(1)
    assert is_estimated(run(tenon, "plan --cluster -o json"))
    assert not tenon.calls.where(caller="user")

    tenon.start()
    tenon.settle(1)
    assert not is_estimated(run(tenon, "plan --cluster -o json"))
    for action, warning in (("Query", "without the prices"), ("ListFunctions", "without Tenon's table")):
        tenon.control("fault", action=action, caller="user", code="AccessDeniedException", status=403)
        done = run(tenon, "plan --cluster -o json")
        assert is_estimated(done)
        assert warning in done.stderr
