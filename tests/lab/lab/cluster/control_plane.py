"""Starts etcd, kube-apiserver, kube-scheduler and kube-controller-manager, and installs Tenon's objects."""

import base64
import json
import secrets
from pathlib import Path

from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec

from lab import ports
from lab.cloud.account import CLUSTER, SERVICE_CIDR
from lab.cloud.published import ClusterAddress
from lab.cluster import gates
from lab.cluster.api import Api
from lab.common import Json
from lab.layout import ROOT, Home
from lab.processes import Processes

_COMPONENTS = ("lab:kubelet", "lab:kube-scheduler", "lab:kube-controller-manager")
_GROUPS = dict.fromkeys(("admin", "peer", *_COMPONENTS), "system:masters") | {"tenon": "tenon"}
_AUDIT_POLICY = {
    "apiVersion": "audit.k8s.io/v1",
    "kind": "Policy",
    "omitStages": ["RequestReceived", "ResponseStarted"],
    "rules": [
        {"level": "None", "users": [*_COMPONENTS, "system:apiserver"]},
        {"level": "None", "users": ["admin"], "verbs": ["get", "list", "watch"]},
        {"level": "Metadata"},
    ],
}
_KUBE_DNS = {"metadata": {"name": "kube-dns"}, "spec": {"clusterIP": "10.100.0.10", "ports": [{"port": 53}]}}


def _kubeconfig(cluster: Json, user: Json) -> str:
    return json.dumps(
        {
            "apiVersion": "v1",
            "kind": "Config",
            "clusters": [{"name": CLUSTER, "cluster": cluster}],
            "users": [{"name": CLUSTER, "user": user}],
            "contexts": [{"name": CLUSTER, "context": {"cluster": CLUSTER, "user": CLUSTER}}],
            "current-context": CLUSTER,
        },
        indent=2,
    )


class ControlPlane:
    address: ClusterAddress
    api: Api  # as the kubelets

    def __init__(self, home: Home, processes: Processes, programs: Path) -> None:
        self._home, self._processes, self._programs = home, processes, programs
        self._tokens = {user: secrets.token_hex(16) for user in _GROUPS}

    def kubeconfig(self, user: str) -> str:
        authority = base64.b64encode(self.address.authority).decode()
        cluster = {"server": self.address.endpoint, "certificate-authority-data": authority}
        return _kubeconfig(cluster, {"token": self._tokens[user]})

    async def start(self, token_webhook: str) -> None:
        await self._start_apiserver(await self._start_etcd(), token_webhook)
        self._home.kubeconfig.write_text(self.kubeconfig("admin"))
        self._write("peer.kubeconfig", self.kubeconfig("peer"))
        await self._start_component("kube-scheduler")
        # The simulated kubelets do the node lifecycle controller's work, which saves renewing a Lease per node.
        await self._start_component("kube-controller-manager", "--controllers=*,-node-lifecycle-controller")
        account = "/api/v1/namespaces/default/serviceaccounts/default"
        await self._processes.until("kube-controller-manager", lambda: self.api.send("GET", account))
        await self.api.insist("POST", "/api/v1/namespaces/kube-system/services", _KUBE_DNS)

    async def install_tenon(self) -> None:
        kubectl: list[str | Path] = [self._programs / "kubectl", "--kubeconfig", self._home.kubeconfig]
        kubectl += ["--cache-dir", self._home.data / "kubectl"]
        files = [f"--filename={ROOT / 'infra' / path}" for path in ("chart/crds", "manifests/rbac.yaml")]
        await self._processes.complete("kubectl", [*kubectl, "apply", "--server-side", *files])
        await self._processes.complete("kubectl", [*kubectl, "wait", "--for=condition=Established", "crd", "--all"])
        # A new kind's cache starts with the first request, and answers 429 until it is ready.
        for crd in (await self.api.send("GET", "/apis/apiextensions.k8s.io/v1/customresourcedefinitions"))["items"]:
            spec = crd["spec"]
            path = f"/apis/{spec['group']}/{spec['versions'][0]['name']}/{spec['names']['plural']}?resourceVersion=0"
            await self.api.insist("GET", path)

    def _write(self, name: str, content: str) -> Path:
        (self._home.data / name).write_text(content)
        return self._home.data / name

    async def _start_etcd(self) -> str:
        port = ports.reserve()
        client, peer = f"http://127.0.0.1:{port}", f"http://127.0.0.1:{ports.reserve()}"
        flags = {
            "data-dir": self._home.data / "etcd",
            "listen-client-urls": client,
            "advertise-client-urls": client,
            "listen-peer-urls": peer,
            "initial-advertise-peer-urls": peer,
            "initial-cluster": f"default={peer}",
            "experimental-watch-progress-notify-interval": "1s",  # without it the watch cache lags when quiet
            "unsafe-no-fsync": "true",
        }
        await self._serve("etcd", flags)
        return client

    async def _start_apiserver(self, etcd: str, token_webhook: str) -> None:
        port, certificates = ports.reserve(), self._home.data / "certificates"
        key = self._write("service-accounts.key", _private_key())
        tokens = "".join(f"{token},{user},{user},{_GROUPS[user]}\n" for user, token in self._tokens.items())
        flags = {
            "etcd-servers": etcd,
            "feature-gates": gates.FLAG,
            "runtime-config": gates.ALPHA_APIS,
            "bind-address": "127.0.0.1",
            "advertise-address": "127.0.0.1",
            "secure-port": port,
            "endpoint-reconciler-type": "none",
            "cert-dir": certificates,
            "service-cluster-ip-range": SERVICE_CIDR,
            "authorization-mode": "RBAC",
            "token-auth-file": self._write("tokens.csv", tokens),
            "authentication-token-webhook-version": "v1",
            "authentication-token-webhook-config-file": self._write(
                "webhook", _kubeconfig({"server": token_webhook}, {})
            ),
            "service-account-issuer": "https://lab.invalid",
            "service-account-key-file": key,
            "service-account-signing-key-file": key,
            "audit-policy-file": self._write("audit-policy", json.dumps(_AUDIT_POLICY)),
            "audit-log-path": self._home.audit,
            "audit-log-maxsize": 100_000,
        }
        await self._serve("kube-apiserver", flags)

        async def ready() -> None:
            address = ClusterAddress(f"https://127.0.0.1:{port}", (certificates / "apiserver.crt").read_bytes())
            api = Api(address.endpoint, address.authority, self._tokens["lab:kubelet"])
            try:
                await api.send("GET", "/readyz")
            except BaseException:
                await api.close()
                raise
            self.address, self.api = address, api

        await self._processes.until("kube-apiserver", ready)

    async def _start_component(self, name: str, *more: str) -> None:
        flags = {
            "kubeconfig": self._write(f"{name}.kubeconfig", self.kubeconfig(f"lab:{name}")),
            "feature-gates": gates.FLAG,
            "leader-elect": "false",
            "secure-port": 0,
            "kube-api-qps": 200,
            "kube-api-burst": 400,
        }
        await self._serve(name, flags, *more)

    async def _serve(self, name: str, flags: Json, *more: str) -> None:
        arguments = [f"--{flag}={value}" for flag, value in flags.items()]
        await self._processes.serve(name, [self._programs / name, *arguments, *more])


def _private_key() -> str:
    key = ec.generate_private_key(ec.SECP256R1())
    form = (
        serialization.Encoding.PEM,
        serialization.PrivateFormat.TraditionalOpenSSL,
        serialization.NoEncryption(),
    )
    return key.private_bytes(*form).decode()
