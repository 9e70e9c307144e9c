"""The steps of docs/deploying.md against a lab: build, apply, install the chart, deploy."""

import base64
import hashlib
import io
import json
import shutil
import sys
import zipfile
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import pytest

from lab import infra_tools, lifecycle, tools
from lab.client import Lab
from lab.cloud.account import FUNCTIONS
from lab.cloud.cloud import instance_event
from lab.common import Json, LabError
from lab.layout import DEPLOY_HOME, ROOT
from lab.settings import Settings

# moto has no EKS access entries.
ROOT_MODULE = """
provider "aws" {
  max_retries             = 1
  skip_metadata_api_check = true
}
variable "lambda_dir" { default = null }
variable "s3_code" { default = null }
module "tenon" {
  source                = "./module"
  cluster_name          = "lab"
  lambda_dir            = var.lambda_dir
  s3_code               = var.s3_code
  mode                  = "once"
  settings              = { TENON_LOG = "debug" }
  create_access_entries = false
  create_spot_role      = true
}
output "tenon" { value = module.tenon }
"""

# Stands in for the compiler alone, so that cargo-lambda packages the lab's binaries and spares a release build.
CARGO = """#!/bin/sh
[ "$1" = build ] || exec cargo "$@"
while [ $# -gt 1 ]; do
  case $1 in
    --target) out=$CARGO_TARGET_DIR/$2/release ;;
    --bin) binaries="$binaries $2" ;;
  esac
  shift
done
mkdir -p "$out"
for binary in $binaries; do strip -o "$out/$binary" "$PREBUILT/$binary"; echo "$EDITION" >>"$out/$binary"; done
"""


def code_hash(package: bytes) -> str:
    return base64.b64encode(hashlib.sha256(package).digest()).decode()


def tidy(attributes: Json | None) -> Json | None:
    """moto gives a redrive policy back with other spacing, which the provider takes for a change."""
    return attributes and attributes | {"redrive_policy": json.loads(attributes.get("redrive_policy") or "null")}


@dataclass
class Workstation:
    lab: Lab
    directory: Path
    binaries: Path
    programs: Path

    def shell(self, script: str, cwd: Path = ROOT) -> str:
        variables = {
            "CARGO_TARGET_DIR": self.directory / "target",
            "PREBUILT": self.binaries,
            "TF_CLI_CONFIG_FILE": self.programs.parent / "tofurc",
            "HELM_CACHE_HOME": self.directory / "helm",
        }
        settings = (f"{name}={value}" for name, value in variables.items())
        on_path = f'PATH="$1:$2:$PATH"\n{script}'
        return self.lab.run(
            "env", "-C", cwd, *settings, "sh", "-ec", on_path, "sh", self.programs, Path(sys.executable).parent
        )

    def build(self, edition: str) -> None:
        self.shell(f'EDITION={edition} CARGO="${{CARGO_TARGET_DIR%/*}}/cargo" cargo-lambda lambda build --release')

    def tofu(self, arguments: str) -> str:
        return self.shell(f"tofu {arguments}", self.directory)

    def outputs(self) -> Json:
        return dict(json.loads(self.tofu("output -json tenon")))

    def planned(self, arguments: str = "") -> list[str]:
        """The resources that a plan would change."""
        self.tofu(f"plan {arguments} -out plan")
        resources = json.loads(self.tofu("show -json plan"))["resource_changes"]
        return [
            each["address"] for each in resources if tidy(each["change"]["before"]) != tidy(each["change"]["after"])
        ]

    def configurations(self) -> dict[str, Json]:
        client, names = self.lab.aws("lambda"), self.outputs()["function_names"]
        return {key: client.get_function(FunctionName=name)["Configuration"] for key, name in names.items()}

    def package_hash(self, function: str) -> str:
        package = self.directory / "target/lambda" / function / "bootstrap.zip"
        return code_hash(package.read_bytes())

    def code_hashes(self) -> dict[str, str]:
        return {function: each["CodeSha256"] for function, each in self.configurations().items()}

    def publish(self, release: str) -> dict[str, str]:
        """Uploads an archive for each function, writes the input s3_code to RELEASE.json, and gives their hashes."""
        s3, objects, hashes = self.lab.aws("s3"), {}, {}
        s3.create_bucket(Bucket="releases")
        s3.put_bucket_versioning(Bucket="releases", VersioningConfiguration={"Status": "Enabled"})
        for function in FUNCTIONS:
            # moto's Lambda reads a key's latest version whichever is asked for, so each release has its own keys.
            package, key = io.BytesIO(), f"{release}/{function}.zip"
            with zipfile.ZipFile(package, "w") as archive:
                archive.writestr("bootstrap", key)
            version = s3.put_object(Bucket="releases", Key=key, Body=package.getvalue())["VersionId"]
            objects[function], hashes[function] = {"key": key, "version": version}, code_hash(package.getvalue())
        inputs = {"s3_code": {"bucket": "releases", "objects": objects}}
        (self.directory / f"{release}.json").write_text(json.dumps(inputs))
        return hashes

    def ship(self, release: str) -> None:
        """Applies only the functions, which spares the wait for the queue whose policy moto has respaced."""
        self.tofu(f"apply -auto-approve -var-file {release}.json -target module.tenon.aws_lambda_function.function")

    def beside(self, directory: Path, root_module: str) -> "Workstation":
        """Another root module, on the same lab."""
        shutil.copytree(ROOT / "infra/terraform", directory / "module")
        (directory / "main.tf").write_text(root_module)
        other = replace(self, directory=directory)
        other.tofu("get")
        return other


@pytest.fixture(scope="module")
def applied(tmp_path_factory: pytest.TempPathFactory) -> Iterator[Workstation]:
    directory, binaries = tmp_path_factory.mktemp("deploy"), tools.binaries()
    shutil.copytree(ROOT / "infra/terraform", directory / "module")
    (directory / "main.tf").write_text(ROOT_MODULE)
    (directory / "cargo").write_text(CARGO)
    (directory / "cargo").chmod(0o755)
    programs, unscheduled = (
        infra_tools.install(),
        {"tick_interval": None, "catalog_interval": None, "poll_queue": False},
    )
    with lifecycle.running(DEPLOY_HOME, Settings(binaries=str(binaries), knobs=unscheduled)):
        workstation = Workstation(Lab(DEPLOY_HOME), directory, binaries, programs)
        workstation.build("first")
        workstation.tofu("get")
        workstation.tofu("apply -auto-approve -parallelism 30 -var lambda_dir=target/lambda")
        yield workstation


def test_a_deploy_changes_only_code_and_the_next_plan_leaves_it(applied: Workstation) -> None:
    before = applied.configurations()
    applied.build("second")
    applied.shell(applied.outputs()["deploy_commands"])

    kept = ("Environment", "MemorySize", "Timeout", "Role", "Architectures", "Runtime", "Description")
    for function, after in applied.configurations().items():
        assert after["CodeSha256"] == applied.package_hash(function) != before[function]["CodeSha256"]
        assert {key: after[key] for key in kept} == {key: before[function][key] for key in kept}

    assert applied.planned("-var lambda_dir=target/lambda") == []
    assert applied.planned("-var lambda_dir=a/machine/with/no/build") == []


def test_the_functions_work_with_the_modules_variables_and_table(applied: Workstation) -> None:
    lab, table = applied.lab, applied.outputs()["table_name"]
    lab.control("deploy", variables=applied.configurations()["tick"]["Environment"]["Variables"])
    lab.invoke("catalog")
    lab.invoke("tick")

    partitions = {item["pk"]["S"] for item in lab.aws("dynamodb").scan(TableName=table)["Items"]}
    assert "catalog" in partitions
    assert any(not partition.startswith("catalog") for partition in partitions)
    assert lab.table() == []


def test_the_command_line_finds_the_modules_table(applied: Workstation) -> None:
    # The lab's own functions would be a second installation.
    applied.lab.control("deploy", variables={"TENON_CLUSTER": "another"})
    assert applied.shell("TENON_TABLE= tenon resume --context lab").startswith("tenon-lab resumes")


def test_the_rules_queue_each_notice_and_nothing_else(applied: Workstation) -> None:
    lab, sqs, functions = applied.lab, applied.lab.aws("sqs"), applied.lab.aws("lambda")
    queue = sqs.get_queue_url(QueueName="tenon-lab-interruptions")["QueueUrl"]
    # moto's mapping would swallow the messages.
    mappings = functions.list_event_source_mappings()["EventSourceMappings"]
    mapping = next(each["UUID"] for each in mappings if each["EventSourceArn"].endswith(":tenon-lab-interruptions"))
    functions.update_event_source_mapping(UUID=mapping, Enabled=False)
    details: list[tuple[str, Json]] = [
        ("spot-interruption", {}),
        ("rebalance", {}),
        ("reservation-interruption", {}),
        ("state-change", {"state": "shutting-down"}),
        ("scheduled-change", {"service": "EC2", "eventTypeCategory": "scheduledChange"}),
        ("state-change", {"state": "running"}),
        ("scheduled-change", {"service": "RDS", "eventTypeCategory": "scheduledChange"}),
    ]
    entries = [instance_event(rule, f"i-{number}", detail) for number, (rule, detail) in enumerate(details)]
    lab.aws("events").put_events(Entries=entries)

    messages = sqs.receive_message(QueueUrl=queue, MaxNumberOfMessages=10)["Messages"]
    functions.update_event_source_mapping(UUID=mapping, Enabled=True)
    queued = sorted(json.loads(message["Body"])["detail"]["instance-id"] for message in messages)
    assert queued == ["i-0", "i-1", "i-2", "i-3", "i-4"]


def test_the_chart_installs_pools_and_leaves_them_and_its_crds_behind(applied: Workstation) -> None:
    def count(kinds: str) -> int:
        return len(applied.shell(f"kubectl get {kinds} --ignore-not-found -o name").split())

    crds = len(list((ROOT / "infra/chart/crds").glob("*.yaml")))
    applied.shell("kubectl delete -f infra/manifests/rbac.yaml -f infra/chart/crds")
    applied.shell("helm install tenon infra/chart --namespace kube-system --values infra/examples/values.yaml")
    assert count("nodepools,ec2nodeclasses") == 2
    assert applied.shell("kubectl auth can-i create pods --subresource binding --as tenon --as-group tenon") == "yes\n"
    as_interruption = "--as tenon-interruption --as-group tenon-interruption"
    assert applied.shell(f"kubectl auth can-i create pods --subresource eviction {as_interruption}") == "yes\n"
    assert applied.shell(f"kubectl auth can-i patch ec2nodeclasses {as_interruption} || true") == "no\n"
    applied.shell("kubectl wait --for=condition=Dangling=False flowschema/tenon")

    applied.shell("helm uninstall tenon --namespace kube-system")
    assert count("clusterrole,flowschema tenon") == 0
    assert count("crds") == crds > 0
    assert count("nodepools,ec2nodeclasses") == 2

    values = "--values infra/examples/values.yaml --set keep=false,patchPods=false"
    applied.shell(f"helm install tenon infra/chart --namespace kube-system {values}")
    assert applied.shell("kubectl auth can-i patch pods --as tenon --as-group tenon || true") == "no\n"
    applied.shell("helm uninstall tenon --namespace kube-system")
    assert count("nodepools,ec2nodeclasses") == 0
    applied.shell("kubectl apply -f infra/manifests/rbac.yaml")


def test_a_function_made_from_a_local_build_moves_to_s3_by_an_import(applied: Workstation, tmp_path: Path) -> None:
    moving = applied.beside(tmp_path, ROOT_MODULE)
    shutil.copy(applied.directory / "terraform.tfstate", tmp_path)
    hashes = moving.publish("moved")
    with pytest.raises(LabError, match="was created from lambda_dir"):
        moving.tofu("plan -no-color -var-file moved.json")

    moving.tofu("state rm module.tenon.aws_lambda_function.function")
    for function in FUNCTIONS:
        address = f'module.tenon.aws_lambda_function.function["{function}"]'
        moving.tofu(f"import -var-file moved.json '{address}' tenon-lab-{function}")
    moving.ship("moved")
    assert moving.code_hashes() == hashes


def test_a_hardened_install_applies_at_once_and_rolls_back(applied: Workstation, tmp_path: Path) -> None:
    hardened = applied.beside(tmp_path, Path(__file__).with_name("hardened.tf").read_text())
    lab, first, second = hardened.lab, hardened.publish("first"), hardened.publish("second")
    hardened.tofu("apply -auto-approve -parallelism 30 -var-file first.json")
    assert hardened.planned("-var-file first.json") == []

    key = lab.aws("dynamodb").describe_table(TableName="hard")["Table"]["SSEDescription"]["KMSMasterKeyArn"]
    assert "events.amazonaws.com" in lab.aws("kms").get_key_policy(KeyId=key, PolicyName="default")["Policy"]
    roles = {function: each["Role"].rpartition("/")[2] for function, each in hardened.configurations().items()}
    assert roles == {"tick": "own-tick", "interruption": "hard-interruption", "catalog": "hard-catalog"}
    assert key in json.dumps(lab.aws("iam").get_role_policy(RoleName="own-tick", PolicyName="tenon")["PolicyDocument"])

    for release, hashes in (("second", second), ("first", first)):
        hardened.ship(release)
        assert hardened.code_hashes() == hashes
