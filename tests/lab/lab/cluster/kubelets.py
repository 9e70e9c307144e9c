"""Turns instances into Nodes, standing in for kubelets and for the cloud and node lifecycle controllers."""

import asyncio
from collections.abc import Callable

from lab.cloud.ec2.instances import Instance
from lab.cloud.published import ClusterAddress
from lab.cluster.api import STRATEGIC_PATCH, Api, ApiError
from lab.cluster.node import NOT_READY, boot_of, cloud_identity, ready_condition, registration
from lab.cluster.pods import Pods
from lab.cluster.userdata import CannotJoin
from lab.common import Json, LabError, log, spawn, timestamp
from lab.settings import Knobs

UNREACHABLE = "node.kubernetes.io/unreachable"
_REASONS = {"True": "KubeletReady", "False": "KubeletNotReady", "Unknown": "NodeStatusUnknown"}
_TAINTS = {"False": NOT_READY, "Unknown": UNREACHABLE}


class Kubelets:
    def __init__(self, api: Api, cluster: ClusterAddress, knobs: Knobs) -> None:
        self._api, self._cluster, self._knobs = api, cluster, knobs
        self._lives: dict[str, asyncio.Task[None]] = {}
        self._deaths: dict[str, asyncio.Event] = {}
        self._pods: dict[str, Pods] = {}  # by node name
        self.node_names: dict[str, str] = {}  # by instance id

    def reset(self) -> None:
        for life in self._lives.values():
            life.cancel()
        for each in (self._lives, self._deaths, self._pods, self.node_names):
            each.clear()

    def instance_changed(self, instance: Instance) -> None:
        if instance.state == "pending" and not self._knobs.nodes_join:
            instance.join_failure = "the lab was told that nodes do not join"
        elif instance.state == "pending":
            self._deaths[instance.id] = asyncio.Event()
            self._lives[instance.id] = spawn(self._live(instance))
        elif not instance.alive and instance.id in self._deaths:
            self._deaths.pop(instance.id).set()

    def briefing(self, instance: Instance) -> Json:
        """What a real kubelet needs in order to join as this instance."""
        try:
            boot, node = boot_of(instance), registration(instance, self._cluster)
        except CannotJoin as reason:
            raise LabError(f"{instance.id} cannot join: {reason}") from None
        return {
            "name": node["metadata"]["name"],
            "address": instance.description["PrivateIpAddress"],
            "labels": boot.labels,
            "kubelet": boot.kubelet,
            "cloud_identity": cloud_identity(instance),
        }

    async def run_pods(self) -> None:
        """One watch of each kind serves every kubelet."""
        await asyncio.gather(self._follow_nodes(), self._follow_pods())

    async def _follow_nodes(self) -> None:
        async for kind, content in self._api.follow("/api/v1/nodes", ""):
            for node in content["items"] if kind == "LIST" else [content]:
                if kind != "DELETED" and (pods := self._pods.get(node["metadata"]["name"])):
                    pods.node = node

    async def _follow_pods(self) -> None:
        async for kind, content in self._api.follow("/api/v1/pods", "spec.nodeName!%3D"):
            if kind == "LIST":
                uids = {pod["metadata"]["uid"] for pod in content["items"]}
                for each in self._pods.values():
                    each.forget_all_but(uids)
            for pod in content["items"] if kind == "LIST" else [content]:
                if not (pods := self._pods.get(pod["spec"]["nodeName"])):
                    continue
                if kind == "DELETED":
                    pods.forget(pod["metadata"]["uid"])
                else:
                    pods.observe(pod)

    async def _live(self, instance: Instance) -> None:
        death = self._deaths.get(instance.id)
        await asyncio.sleep(self._knobs.boot_delay)
        if not death or not instance.alive:
            return
        try:
            node = await self._register(instance)
        except (CannotJoin, ApiError) as reason:
            instance.join_failure = str(reason)
            log.warning("%s does not join: %s", instance.id, reason)
            return
        name, has_cloud_controller = node["metadata"]["name"], "providerID" in node["spec"]
        await asyncio.sleep(self._knobs.ready_delay)
        await self.set_ready(name, "True")
        if not has_cloud_controller and (delay := self._knobs.provider_id_delay) is not None:
            await asyncio.sleep(delay)
            await self._api.insist("PATCH", f"/api/v1/nodes/{name}", cloud_identity(instance), STRATEGIC_PATCH)
            has_cloud_controller = True
        await death.wait()
        self._pods[name].alive = False
        await self.set_ready(name, "Unknown")
        del self._pods[name]
        await asyncio.sleep(self._knobs.node_removal_delay)
        if has_cloud_controller and instance.state != "stopped":
            await self._api.insist("DELETE", f"/api/v1/nodes/{name}")

    async def _register(self, instance: Instance) -> Json:
        node = registration(instance, self._cluster)
        name = node["metadata"]["name"]
        unsafe_sysctls = boot_of(instance).kubelet.get("allowedUnsafeSysctls", ())
        self._pods[name] = Pods(self._api, instance, node, unsafe_sysctls)
        await self._api.insist("POST", "/api/v1/nodes", node)
        self.node_names[instance.id] = name
        return node

    async def set_ready(self, name: str, status: str) -> None:
        """Reports the Ready condition and sets the taints that go with it."""
        patch = {"status": {"conditions": [ready_condition(status, _REASONS[status])]}}
        await self._api.insist("PATCH", f"/api/v1/nodes/{name}/status", patch, STRATEGIC_PATCH)
        own: list[Json] = []
        if key := _TAINTS.get(status):
            own = [
                {"key": key, "effect": "NoSchedule"},
                {"key": key, "effect": "NoExecute", "timeAdded": timestamp()},
            ]
        await self._change_taints(name, lambda taints: [t for t in taints if t["key"] not in _TAINTS.values()] + own)

    async def _change_taints(self, name: str, change: Callable[[list[Json]], list[Json]]) -> None:
        while True:
            try:
                node = await self._api.send("GET", f"/api/v1/nodes/{name}")
                patch = {
                    "metadata": {"resourceVersion": node["metadata"]["resourceVersion"]},
                    "spec": {"taints": change(node["spec"].get("taints", []))},
                }
                await self._api.send("PATCH", f"/api/v1/nodes/{name}", patch, STRATEGIC_PATCH)
                return
            except ApiError as error:
                if error.status == 404:
                    return
                await asyncio.sleep(0 if error.status == 409 else 1)
