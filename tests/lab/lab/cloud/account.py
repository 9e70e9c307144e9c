"""The lab's AWS account. Its credentials are dummies that open nothing anywhere else."""

import hashlib
import secrets
import sysconfig
from pathlib import Path

ACCOUNT = "123456789012"
REGION = "us-east-1"
CLUSTER = "lab"
KUBERNETES_VERSION = "1.34"
SERVICE_CIDR = "10.100.0.0/16"
TABLE = "tenon"
QUEUE = "tenon"
NODE_ROLE = "node"
KUBECONFIG_PARAMETER = "/tenon/lab/kubeconfig"
PROMETHEUS_TOKEN_PARAMETER = "/tenon/lab/prometheus-token"
ZONE_IDS = {f"{REGION}{letter}": f"use1-az{number}" for letter, number in zip("abcdef", "612435", strict=True)}

FUNCTIONS = ("tick", "interruption", "catalog")
SECRET_KEY = "lab-secret"
# A key each, so that the record of calls can say who made them.
ACCESS_KEYS = {caller: f"LAB{caller.upper()}" for caller in ("user", "peer", *FUNCTIONS)}
CALLERS = {key: caller for caller, key in ACCESS_KEYS.items()}


class AwsError(Exception):
    """An error answer of an AWS API."""

    def __init__(self, code: str, message: str, status: int = 400) -> None:
        super().__init__(f"{code}: {message}")
        self.code, self.message, self.status = code, message, status


def variables(endpoint: str, caller: str) -> dict[str, str]:
    """Points an AWS SDK at the lab, and away from the user's own profiles."""
    return {
        "AWS_ENDPOINT_URL": endpoint,
        "AWS_REGION": REGION,
        "AWS_DEFAULT_REGION": REGION,
        "AWS_ACCESS_KEY_ID": ACCESS_KEYS[caller],
        "AWS_SECRET_ACCESS_KEY": SECRET_KEY,
        "AWS_CONFIG_FILE": "/dev/null",
        "AWS_SHARED_CREDENTIALS_FILE": "/dev/null",
        "AWS_EC2_METADATA_DISABLED": "true",
    }


def new_id(kind: str) -> str:
    return f"{kind}-0{secrets.token_hex(8)}"


def stable_id(kind: str, name: str) -> str:
    """An id that is the same in every lab."""
    return f"{kind}-0{hashlib.sha256(name.encode()).hexdigest()[:16]}"


def package_file(package: str, path: str) -> Path:
    """A data file of an installed package, found without the cost of importing it."""
    return Path(sysconfig.get_path("purelib"), package, path)
